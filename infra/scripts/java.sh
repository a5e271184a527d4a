#!/bin/sh
# Makes sure that Spark has Java 17 or later. One from conda-forge goes into the folder $1, where sidflow looks.
usable() { "$1" -version 2>&1 | grep -Eq 'version "(1[7-9]|[2-9][0-9])'; }

usable "$1/lib/jvm/bin/java" && exit 0
usable "${JAVA_HOME:+$JAVA_HOME/bin/}java" && exit 0

for conda in micromamba mamba conda; do
    command -v $conda >/dev/null && $conda create -qy -p "$PWD/$1" --override-channels -c conda-forge openjdk=21 && exit 0
done

[ "$(id -u)" = 0 ] || sudo="sudo -n"
if command -v apt-get >/dev/null; then
    $sudo apt-get update -qq && $sudo apt-get install -qqy default-jre-headless
elif command -v dnf >/dev/null; then
    $sudo dnf install -qy java-21-openjdk-headless
fi
usable java && exit 0

echo "Spark needs Java 17 or 21: install one (such as openjdk-17-jre-headless, or brew's openjdk@21) and run make again." >&2
exit 1
