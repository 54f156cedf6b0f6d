//! The table. `prelude.sh` has the functions that these call.

use super::{Case, differs, same};

pub const COMMANDS: &[Case] = &[
    same("ssh host echo hello"),
    same("code ssh host 'echo out; echo err >&2; exit 7' 2>err"),
    same("noise 300000 | ssh host cat | sha256sum"),
    same("ssh -n host 'cat; echo ended'"),
    same("code ssh host no-such-program"),
    same("code ssh host 'echo ('"),
    same(r#"ssh host "printf '%s|' 'a  b' \"it's\" \$((6 * 7)) ~ \$#""#),
    same("ssh host $'echo one\\n# a comment\\ncat <<END\\ntwo\\nEND'"),
    same(
        r#"ssh host 'echo "$USER $LOGNAME $HOME $PWD ${SHELL##*/} ${TERM-none} ${SSH_TTY-none} ${SUDO_USER-none}"'"#,
    ),
    same(
        "ssh host 'set -- $SSH_CLIENT $SSH_CONNECTION; echo $# $MAIL; env | grep -c ^ADIT_LINE || :'",
    ),
    same("code ssh host tty"),
    same("echo 'echo from stdin; exit 3' | code ssh -T host"),
    same(
        r#"ssh host 'echo "echo profile" >.profile'; echo : | ssh -T host; ssh host echo command"#,
    ),
    same("ssh host 'umask; touch new; mkdir folder'"),
    same(
        "ssh host 'nohup sleep 600 >/dev/null 2>&1 </dev/null & echo $! >pid'; ssh host 'kill $(cat pid) && rm pid && echo alive'",
    ),
    same("ssh -n host 'while echo line; do sleep 0.2; done' | head -1"),
    same("ssh -n -S none host yes | head -1"),
    same("yes | ssh host head -1"),
    same("for n in 1 2 3; do ssh -n host \"echo $n\" >$n & done; wait; cat 1 2 3"),
    same("ssh -S none -c aes128-ctr -m hmac-sha2-256 host echo ctr"),
    same("ssh -S none -c aes128-gcm@openssh.com -o KexAlgorithms=ecdh-sha2-nistp256 host echo gcm"),
    same("code ssh -s host no-such-subsystem"),
    differs(
        "code ssh host 'kill -TERM $$'",
        "[143]",
        "128 plus the signal's number",
    ),
    differs(
        "ssh -S none -o SetEnv=COLOUR=blue host 'echo ${COLOUR-none}'",
        "blue",
        "Every variable that the client sends is set",
    ),
    differs(
        "ssh host '{ sleep 6; echo late; } & echo early'",
        r#""early\n""#,
        "keeps the command's output open",
    ),
];

pub const TERMINALS: &[Case] = &[
    same(
        "ssh -tt host 'test -t 0 && test -t 1 && test -t 2 && echo terminal; echo err >&2' </dev/null",
    ),
    same("code ssh -tt host 'exit 9' </dev/null"),
    same(
        r#"TERM=vt100 ssh -tt host 'echo $TERM; [ "$SSH_TTY" = "$(tty)" ] && echo named' </dev/null"#,
    ),
    same("ssh -tt host 'echo direct >/dev/tty; printf no-ending' </dev/null"),
    same("ssh -tt host 'seq 20000' </dev/null | sha256sum"),
    same(r"ssh -tt host 'printf \\377\\033]adit\;x\\001' </dev/null | od -c"),
    same(
        "ssh -tt host 'stty -echo -onlcr; cd /; export A=1' </dev/null; ssh -tt host 'stty -a | grep -ow -- -echo; pwd; echo ${A-none}' </dev/null",
    ),
    same("echo 'touch typed' | ssh -tt host true >/dev/null; ssh -tt host 'echo clean' </dev/null"),
    same("echo 'echo $((6 * 7)); exit 4' | code ssh -tt host | grep -o '42\\|\\[4]'"),
    same(
        r#"ssh -tt host '(trap "touch hung-up; exit" HUP; touch ready; while :; do sleep 0.1; done) 2>/dev/null & until rm ready; do sleep 0.1; done 2>/dev/null' </dev/null
        ssh -tt host 'until [ -e hung-up ]; do sleep 0.1; done; echo next' </dev/null"#,
    ),
    differs(
        r"ssh -tt host 'printf \\357\\277\\275abc' </dev/null | wc -c",
        r#""4\n""#,
        "U+FFFD",
    ),
];

pub const OLD_SCP: &[Case] = &[
    same("echo x >a; chmod 764 a; scp -O a host:; scp -O a host:renamed; scp -O host:a back"),
    same("noise 1500000 >a; scp -O a host:; scp -O host:a back"),
    same("seq 200000 >a; scp -O a host:; scp -O host:a back"),
    same("tree; scp -O -r tree host:; scp -O -r tree host:renamed"),
    same("tree; scp -O -rp tree host:"),
    same("tree_there; scp -O -r host:tree ."),
    same("tree_there; scp -O -rp host:tree renamed"),
    same("echo x >a; echo y >b; ssh host mkdir d; scp -O a b host:d; code scp -O a b host:missing"),
    same("ssh host 'echo 1 >a.log; echo 2 >b.log; echo 3 >c'; scp -O 'host:*.log' ."),
    same("ssh host 'echo 1 >a; echo 2 >b'; scp -O -T 'host:a $HOME/b' .; scp -O 'host:~/a' c"),
    same(
        "ssh host 'echo old and longer >a; chmod 600 a; ln a mounted'; echo new >a; scp -O a host:",
    ),
    same(
        "ssh host 'echo old >a; ln a mounted'; noise 600000 >a; chmod 751 a; touch -d 2001-01-01 a; scp -O -p a host:",
    ),
    same(
        "ssh host 'echo old >real; ln -s real link; ln -s new dangling'; echo x >a; scp -O a host:link; scp -O a host:dangling",
    ),
    same(
        "ssh host 'mkdir -p d/real; echo x >d/real/f; ln -s real d/folder; ln -s real/f d/file; ln -s no d/dangling'; code scp -O -r host:d .",
    ),
    same("echo x >a; code scp -O a host:no/such/file; code scp -O host:missing ."),
    same("ssh host 'mkdir d; echo x >b'; code scp -O -T 'host:d missing b' ."),
    same(
        "ssh host 'mkdir d; echo old >d/a; chmod 555 d'; echo new | tee a >b; scp -O a host:d; code scp -O b host:d",
    ),
    same(
        "ssh host 'echo old >a; chmod 444 a; echo x >secret; chmod 0 secret'; echo new >a; code scp -O a host:; code scp -O host:secret .",
    ),
    same(
        "ssh host 'mkdir -p t/b; touch t/d'; mkdir -p t/d; echo x | tee t/a t/b t/c >t/d/e; code scp -O -r t host:",
    ),
    same("echo x >a; scp -O a host:/dev/null"),
    same("mkdir many; for n in $(seq 150); do echo $n >many/$n; done; scp -O -r many host:"),
    same(r"printf 'C0644 2 ../out\nx\n\0' | code ssh host scp -t . | tail -1"),
    differs(
        r"printf 'C0644 100 a\nonly a part' | code ssh host 'scp -t .' | tail -c 4; ssh host 'ls -A | wc -l'",
        r"[1]\n0\n",
        "leaves the old file as it was",
    ),
];

pub const SFTP: &[Case] = &[
    same("echo x >a; chmod 764 a; scp a host:; scp a host:renamed; scp host:a back"),
    same("noise 3000000 >a; scp a host:; scp host:a back"),
    same("noise 524288 >a; scp a host:; scp host:a back"),
    same("tree; scp -r tree host:; scp -rp tree host:renamed"),
    same("tree_there; scp -r host:tree .; scp -rp host:tree renamed"),
    same("ssh host 'echo old and longer >a; chmod 600 a; ln a mounted'; echo new >a; scp a host:"),
    same(
        "ssh host 'echo 1 >a.log; echo 2 >b.log'; scp 'host:*.log' .; scp 'host:~/a.log' c; scp c 'host:~/'; code scp 'host:~no-such-user/a' .",
    ),
    same("echo x >a; code scp a host:no/such/file; code scp host:missing ."),
    same(
        "ssh host 'mkdir d; echo old >d/a; chmod 555 d'; echo new | tee a >b; scp a host:d; code scp b host:d",
    ),
    same(
        "ssh host 'echo old and longer >a; ln a mounted'; echo new >a; : >empty; batch 'put a' 'put empty' 'get a back' 'get empty none'",
    ),
    same("tree; batch 'put -rp tree' 'get -rp tree back'"),
    same(
        "batch pwd 'mkdir d' '-mkdir d' 'cd d' pwd 'cd ..' '-cd missing' 'mkdir e' 'rmdir e' '-rmdir e'",
    ),
    same("tree_there; batch 'ls -1a tree' 'ls -1 tree/*/r*' '-ls missing'"),
    differs(
        "tree_there; batch 'ls -l tree/sub' | awk '{ print $1, $5 < 100 ? $5 : 0, $6, $7, $8, $9 }'",
        "-rwxr-x--- 4 Feb 3 2001 run",
        "names without their folder",
    ),
    same(
        "ssh host 'echo 1 >a; echo 2 >b; echo 3 >c; mkdir d'; batch 'rename a b' '-rename -l b c' '-rename c d' 'rename -l c e' '-rm d' '-rm a'",
    ),
    same(
        "ssh host 'echo 1 >a; mkdir d'; batch 'ln -s a link' 'ln a hard' '-ln -s a d' 'get link' 'rm link' 'ln -s missing dangling'",
    ),
    same(
        "ssh host 'echo 1 >a; mkdir d; chmod 2775 d'; batch 'chmod 4751 a' 'chmod 700 d' '-chmod 600 missing'",
    ),
    same(
        "noise 700000 >a; head -c 300001 a | ssh host 'cat >a'; head -c 1234 a >b; batch 'reput a' 'reget a b'",
    ),
    same("noise 400000 >a; batch 'put -f a' 'cp a b' 'df .' | awk '{ print $1 }'"),
    same("batch 'get /proc/version'"),
    same(
        "ssh host 'mkdir d; echo x >f; chmod 0 d f'; code batch 'get f'; code batch 'ls d/x'; ssh host chmod 700 d f",
    ),
];

pub const FORWARDING: &[Case] = &[
    same("echo hello | ssh -W localhost:$ECHO_PORT host | head -1"),
    same(
        r#"ssh -O forward -L "$PWD/socket:localhost:$ECHO_PORT" host
        python3 "$FIXTURES/connect.py" socket 15; rm socket"#,
    ),
    same(
        r#"port=$(python3 "$FIXTURES/connect.py" free); ssh -O forward -D "127.0.0.1:$port" host
        python3 "$FIXTURES/connect.py" socks 15 "$port" "$ECHO_PORT""#,
    ),
    same("code ssh -S none -W localhost:1 host </dev/null"),
    differs(
        "code ssh -S none -o ExitOnForwardFailure=yes -R 0:localhost:$ECHO_PORT host true 2>&1",
        "Session Manager carries connections only towards an instance",
        "`-R`, agent forwarding and X11 forwarding are refused",
    ),
    differs(
        r#"ssh-agent -a "$CONFIG.agent" ssh -S none -A host 'echo ${SSH_AUTH_SOCK:+forwarded}' 2>&1"#,
        "agent forwarding is not available",
        "`-R`, agent forwarding and X11 forwarding are refused",
    ),
];

pub const RSYNC_AND_GIT: &[Case] = &[
    same("tree; chmod 755 tree/closed; ln -s one tree/link; touch -hd 2001-01-01 tree/link tree; rsync -rlpt tree host:; rsync -rlpt host:tree/ back"),
    same("tree_there; mkdir tree; noise 200000 >tree/one; ssh host chmod -R u+w tree; rsync -rz --delete --inplace tree host:"),
    same("code rsync host:missing ."),
    same(
        "export GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@example.test,DATE=2001-02-03T04:05:06Z}
        git init -q -b main r; noise 100000 >r/a; git -C r add a; git -C r commit -qm one
        ssh host git init -q -b main --bare r.git; git -C r push -q host:r.git main
        git clone -q host:r.git back; git -C back log --format=%H; cp back/a .; rm -rf r back; ssh host rm -rf r.git",
    ),
];

pub const PARAMIKO: &[Case] = &[
    same("paramiko commands"),
    same("paramiko terminal"),
    same("paramiko files"),
    same("paramiko random_access"),
    same("paramiko opentofu_quoting"),
];

pub const ANSIBLE: &[Case] = &[same(
    r#"cp "$FIXTURES"/{playbook.yml,sudo.sh} .; noise 50000 >data; echo 'port={{ port }}' >conf.j2
    scp sudo.sh host:; ssh host chmod +x sudo.sh
    export ANSIBLE_HOME=$CONFIG.ansible ANSIBLE_SSH_ARGS="-F $CONFIG -o ControlPath=${CONFIG%/*}/master"
    "$TOOLS/ansible/bin/ansible-playbook" -i host, playbook.yml | tee /dev/stderr | grep '^ok\|^changed\|^host'
    ssh host rm -r .ansible"#,
)];
