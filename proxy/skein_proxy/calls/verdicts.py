"""The verdicts that test runners and compilers give on their own run, and lines that look wrong."""

import re

_PREFIX = r"^(?:\[[\w:@/.-]+\] |[\w@/.-]+[ :][\w:]+: )?\W*"  # a task runner names the task first
_FAILURES = (
    r"(?:\d+ \w+, )*[1-9]\d* (?:failed(?:,| in |\W*$)|errors?\b.* in [\d.]+s)",  # pytest
    r"FAILED \((?:failures|errors)=",  # unittest
    r"FAIL(?:\t|: \w+ \([\d.]+s\))",  # go test
    r"(?:vet: )?\S+\.go:\d+:\d+: ",  # go build, and Go's linters
    r"(?:Tests?|Test Files|Test Suites):? .*\b[1-9]\d* failed|FAIL +\S+\.[jt]sx?\b",  # Jest, Vitest
    r"[1-9]\d* fail(?:ing)?$|(?:\u2139 )?fail [1-9]\d*$",  # Mocha, Bun, Node
    r"test result: FAILED|error\[E\d+\]|error: could not compile",  # cargo
    r"\S.*\berror TS\d+:|\S+:\d+:(?:\d+:)? (?:fatal )?error:",  # tsc, gcc, clang, mypy
    r"Found [1-9]\d* errors?\b(?!.* 0 remaining)|\d+ problems? \([1-9]",  # Ruff, Biome, ESLint
    r"Failed! +- Failed:",  # dotnet
    r"\d+ examples?, [1-9]\d* failure",  # RSpec
)
# These say that something failed, but not what: go test, make, Maven, Gradle, npm and pnpm.
_BARE_FAILURES = (
    r"FAIL$|make\S*: \*\*\* |(?:INFO\] )?BUILD FAIL",
    r"npm (?:ERR!|error) (?:Lifecycle script|code)|ELIFECYCLE\b",
)
_PASSES = (
    r"(?:(?:Tests?|Test Files|Test Suites):? +)?(?:\d+ \w+, )*\d+ pass(?:ed|ing)?\b",
    r"OK(?: \(.*\))?$|ok +\t|PASS$|test result: ok|(?:INFO\] )?BUILD SUCCESS|Passed! +- ",
    r"\d+ examples?, 0 failures",
)

FAILURE = re.compile(rf"{_PREFIX}(?:{'|'.join(_FAILURES + _BARE_FAILURES)})")
BARE_FAILURE = re.compile(rf"{_PREFIX}(?:{'|'.join(_BARE_FAILURES)})")
PASS = re.compile(rf"{_PREFIX}(?:{'|'.join(_PASSES)})")

# A line that may give a cause. It is quoted, and proves nothing.
ERROR = re.compile(
    r"^\W*(?:panic:|[Ff]atal(?: error)?:|npm (?:ERR|error)|not ok|Error\b|[\u2715-\u2718\xd7] )"
    r"|\b(?:FAIL(?:ED|URE)?|ERROR|FATAL)\b|(?:Error|Exception|\berror)(?:\[\w+\]| [A-Z]+\d+)?:"
    r"|: \*\*\*|command not found|No such file|Permission denied|Segmentation fault|timed out"
    r"|undefined reference|[1-9] failed|^(?:vet: )?\S+\.go:\d+:\d+: "
)
