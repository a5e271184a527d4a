"""Times from text, in SQL."""

from datetime import UTC, datetime

from sidflow.readers.tables import literal

FIRST_YEAR = 1971
YEARS_AHEAD = 10
_TIME_FORMATS = [
    *(f"%Y-%m-%d{gap}%H:%M:%S{fraction} %z" for gap in " T" for fraction in ("", ".%f")),
    *(
        f"{date}{time}"
        for date in ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y")
        for time in ("", " %H:%M", " %H:%M:%S")
    ),
    *("%Y-%m-%d %I:%M:%S %p", "%Y-%m-%d %I:%M %p", "%d/%b/%Y:%H:%M:%S %z"),
]


def parsed(text: str, time_format: str | None) -> str:
    """Epoch numbers by their size, and text only where the order of day and month is beyond doubt."""
    number = f"try_cast({text} AS DECIMAL(28, 6))"
    return rf"""coalesce(
        {f"try_strptime({text}, {literal(time_format)})::TIMESTAMPTZ" if time_format else "NULL"},
        CASE
            WHEN {text} LIKE '20__-%' THEN try_cast({text} AS TIMESTAMPTZ)  -- the usual case, and quick
            WHEN regexp_matches({text}, '^\d{{4}}[-/]') THEN try_cast({text} AS TIMESTAMPTZ)
            WHEN regexp_full_match({text}, '(19|20)\d{{6}}(T?\d{{6}}Z?)?')
                THEN try_strptime(translate({text}, 'TZ', ''), ['%Y%m%d', '%Y%m%d%H%M%S'])::TIMESTAMPTZ
            WHEN {number} BETWEEN 1e8 AND 5e9 THEN make_timestamptz(({number} * 1000000)::BIGINT)
            WHEN {number} BETWEEN 1e11 AND 5e12 THEN make_timestamptz(({number} * 1000)::BIGINT)
            WHEN {number} BETWEEN 1e14 AND 5e15 THEN make_timestamptz({number}::BIGINT)
            WHEN {number} BETWEEN 1e17 AND 5e18 THEN make_timestamptz({number}::BIGINT // 1000)
        END,
        try_strptime({text}, {_TIME_FORMATS})::TIMESTAMPTZ)"""


def is_stand_in(text: str, time: str) -> str:
    """What programs write for no time: their type's zero, such as the year 1 or 1970, or a day that never comes."""
    end = datetime.now(UTC).year + YEARS_AHEAD
    zero = r"0+(\.0+)?|-\d+(\.0+)?|0000-00-00.*|-?infinity"
    # The end of the year 9999 in epoch seconds would pass for milliseconds in 1978.
    never = r"2534022\d{5}|253402300799(\d{3})*|9223372036854775807"
    return f"""CASE
        WHEN {time} < '{FIRST_YEAR}-01-01'::TIMESTAMPTZ OR {time} >= '{end}-01-01'::TIMESTAMPTZ THEN true
        WHEN {time} IS NULL OR {time} < '1979-01-01'::TIMESTAMPTZ THEN regexp_full_match({text}, '{zero}|{never}')
        ELSE false END"""
