# shellcheck shell=bash
# What the cases share. A case stops at its first failure, so it shows an exit code with `code`.
set -e

code() {
    local status=0
    "$@" || status=$?
    echo "[$status]"
}

# noise SIZE: the same bytes each time, which do not compress.
noise() {
    python3 -c 'import random, sys; sys.stdout.buffer.write(random.Random(1).randbytes(int(sys.argv[1])))' "$1"
}

# A tree with odd names, modes and old times.
tree() {
    mkdir -p "tree/sub/a b" tree/empty tree/closed
    echo one >tree/one
    : >tree/nothing
    noise 70000 >"tree/sub/a b/it's \$x *"
    echo latin >tree/$'caf\xe9'
    echo dash >tree/-rf
    echo run >tree/sub/run
    echo kept >tree/closed/kept
    chmod 750 tree/sub/run
    chmod 400 tree/closed/kept
    chmod 666 tree/one
    find tree -exec touch -d '2001-02-03 04:05:06' {} +
    chmod 555 tree/closed
}

# The same tree on the server.
tree_there() {
    tree
    tar c tree | ssh host tar xp --no-same-owner --exclude=closed
    tar c tree/closed/kept | ssh host 'tar xp --no-same-owner && touch -r tree/one tree/closed tree && chmod 555 tree/closed'
    chmod -R u+w tree
    rm -r tree
}

# batch COMMAND...: runs them in one sftp, which goes on after a failure of one that starts with a dash.
batch() {
    printf '%s\n' "$@" | sftp -b - host
}

paramiko() {
    "$TOOLS/paramiko/bin/python" "$FIXTURES/paramiko_cases.py" "$1"
}
