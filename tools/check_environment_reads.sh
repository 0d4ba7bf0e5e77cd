#!/usr/bin/env bash
# Fails if Tarry reads the environment outside the settings table, where a variable would have
# no type, no range and no line in the manual.
set -euo pipefail

readonly table=src/support/settings.cpp
readonly launcher=python/tarry/_launch.py # it may use PyTorch's variables, but none of Tarry's
readonly plugins=python/tarry/_builtin_plugins.py # and these their vendors'
readonly reads='getenv|\b_*environb?\b|expandvars|\b(get|has|check)_env\b|\bGetEnv\b'

found=$(grep -rnIE "$reads" src python) || (($? == 1)) # 1 is "no match"; 2 is an error
if grep -vE "^($table|$launcher|$plugins):" <<<"$found" | grep . >&2 || grep -nH TARRY_ "$launcher" "$plugins" >&2; then
  echo "error: only $table may read the environment; add a setting there" >&2
  exit 1
fi
