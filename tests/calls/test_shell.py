"""Which files a command may change, and whether it can harmlessly be made again."""

import pytest

from skein_proxy.calls.reading import read_call

WRITER = "open('src/a.py', 'w').write(text)"


def bash(command, result=""):
    return read_call("bash", [("command", command)], result)


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("echo node_modules >> .gitignore", [".gitignore"]),
        ("echo 'A=1' > .env && cat .env", [".env"]),
        ("sed -i.bak 's/a/b/' Makefile", ["Makefile"]),
        ("grep -l x *.py | xargs sed -i 's/old.py/new.py/g' a.py", ["a.py"]),
        ("cat <<'EOF' | tee -a notes.md\nit's > other.md\nEOF", ["notes.md"]),
        ("cat > a.py <<EOF\nA = 1\nEOF\ncat <<EOF > b.py\nB = 2\nEOF", ["a.py", "b.py"]),
        ("bash -lc 'pytest > out.log 2>&1'", ["out.log"]),
        ("cp new.cu src/k.cu", ["src/k.cu"]),
        ("cp a.py /tmp/backup/", ["/tmp/backup/a.py"]),
        ("rm a.py; make", ["a.py"]),
        ("rm a.py 2>/dev/null", ["a.py"]),
        ("git rm -n a.py", ["a.py"]),
        ("sort -o a.txt a.txt", ["a.txt"]),
        ("git restore src/a.py", ["src/a.py"]),
        ("# Let's write a -> b.py\nsed 's/a/b/' -i a.py && ruff format --check .", ["a.py"]),
        ("cd web && perl -0pi -e 's/a/b/' a.py", ["web/a.py"]),
        ("cat > 'app/[id]/my page.tsx' <<EOF\nx\nEOF", ["app/[id]/my page.tsx"]),
        ("(Get-Content a.py) -replace '3','6' | Set-Content src\\a.py", ["src/a.py"]),
        ("git checkout -b fix && git restore --staged a.py", []),
        ("git stash && git stash pop", []),
        ("pip install 'requests>2.28' 2>/dev/null", []),
        ("grep '<title>index.html' a.txt", []),
        ('git commit -m "Use writeFile in a.js"', []),
    ],
)
def test_a_command_only_perhaps_changes_the_files_that_it_names(command, paths):
    files = bash(command).files
    assert (files.perhaps_changed, list(files.changed), files.deleted) == (paths, [], [])


@pytest.mark.parametrize(
    ("command", "deleted"),
    [
        ("rm -f a.py b.py", ["a.py", "b.py"]),
        ("rm -rf src/old/", ["src/old"]),
        ("git mv a.py b.py", ["a.py"]),
    ],
)
def test_a_plain_removal_deletes_only_if_it_succeeds(command, deleted):
    assert bash(command).files.deleted == deleted
    assert not bash(command, "rm: cannot remove: Permission denied").files.deleted


@pytest.mark.parametrize("command", [f'python3 -c "{WRITER}"', "gofmt -w src/a.py"])
def test_any_other_program_may_change_a_file_that_it_is_given(command):
    assert "src/a.py" in bash(command).files.given


@pytest.mark.parametrize(
    ("words", "paths"),
    [(["rg", "-n", "=> res.json", "src"], []), (["bash", "-lc", "echo 'x' > a.py"], ["a.py"])],
)
def test_a_command_that_is_a_list_keeps_its_words_apart(words, paths):
    assert read_call("shell", [("command", word) for word in words], "").written_paths == paths


@pytest.mark.parametrize(
    ("command", "only_looks"),
    [
        ('grep -rn "a\\|\\"b" src | head -30', True),
        ("cd src && awk 'NR>50' a.py 2>/dev/null", True),
        ("bash -lc 'sed -n 1,9p a.py'", True),
        ("find . -name '*.pyc' -print -delete", False),
        ("find . -name '*.orig' -exec rm {} +", False),
        ("sed -i s/a/b/ script && cat script", False),
        ('echo "$(./migrate.sh)"', False),
        ("cat schema.sql & ./deploy", False),
        ("cat a > b", False),
    ],
)
def test_only_a_command_that_changes_nothing_can_be_made_again(command, only_looks):
    assert bash(command).only_looks == only_looks
