"""This installation as a wheel, which every registered model carries."""

from importlib import import_module, metadata
from pathlib import Path

# What loading a model takes: no Spark, Prefect or Great Expectations.
SERVING = (
    "duckdb",
    "faiss-cpu",
    "filelock",
    "mlflow",
    "numba",
    "numpy",
    "pandas",
    "pyarrow",
    "pydantic",
    "safetensors",
    "scipy",
    "sqlglot",
    "threadpoolctl",
    "tqdm",
)


def package_files() -> dict[str, Path]:
    """By their names in a wheel. In a checkout, the sub-packages lie beside the package and not in it."""
    files = {}
    for package in "sidflow", "sidflow.lib", "sidflow.tasks", "sidflow.flows":
        folder = Path(import_module(package).__path__[0])
        for path in sorted(folder.rglob("*")):
            if path.suffix in (".py", ".html", ".yaml", ".properties", ".typed"):
                files[f"{package.replace('.', '/')}/{path.relative_to(folder).as_posix()}"] = path
    return files


def pinned(names: tuple[str, ...]) -> list[str]:
    """Without local labels such as `+cpu`, which no index has."""
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


def build_wheel(folder: Path) -> Path:
    from wheel.wheelfile import WheelFile

    version = metadata.version("sidflow")
    path = folder / f"sidflow-{version}-py3-none-any.whl"
    info = f"sidflow-{version}.dist-info"
    requirements = "".join(f"Requires-Dist: {name}\n" for name in SERVING)
    with WheelFile(path, "w") as wheel:
        for name, source in package_files().items():
            wheel.write(str(source), name)
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: sidflow\nVersion: {version}\n{requirements}")
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nGenerator: sidflow\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
    return path
