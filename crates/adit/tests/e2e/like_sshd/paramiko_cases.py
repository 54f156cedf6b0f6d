"""What Fabric and pyinfra do with paramiko. The argument names a function."""

import errno
import io
import os
import random
import sys

import paramiko

settings = paramiko.SSHConfig.from_path(os.environ["CONFIG"]).lookup("host")
client = paramiko.SSHClient()
client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
client.connect(
    settings["hostname"],
    int(settings.get("port", 22)),
    "ubuntu",
    key_filename=settings["identityfile"],
    sock=paramiko.ProxyCommand(settings["proxycommand"]) if "proxycommand" in settings else None,
    banner_timeout=120,
    auth_timeout=120,
)


def run(line, **options):
    _, stdout, _ = client.exec_command(line, **options)
    print(stdout.read(), stdout.channel.recv_exit_status())


def read_until(channel, text):
    seen = b""
    while text not in seen:
        seen += channel.recv(1) or sys.exit(f"no {text} in {seen}")
    return seen


def attempt(action, *arguments):
    try:
        action(*arguments)
        print("done")
    except OSError as error:
        print(errno.errorcode.get(error.errno))


def commands():
    run("echo hello; exit 3")
    stdin, stdout, stderr = client.exec_command("cat; echo err >&2")
    stdin.write("typed")
    stdin.channel.shutdown_write()
    print(stdout.read(), stderr.read())


def terminal():
    channel = client.get_transport().open_session()
    channel.get_pty("vt220", 100, 30)
    channel.exec_command(
        """stty size; stty -echo; printf Password:; read -r word; stty echo; echo "${#word}"
        until [ "$(stty size)" = "40 120" ]; do sleep 0.1; done
        trap 'echo interrupted; exit 5' INT; echo resized; while :; do sleep 0.1; done"""
    )
    print(read_until(channel, b"Password:"))
    channel.send("hunter2\r")
    channel.resize_pty(120, 40)
    print(read_until(channel, b"resized\r\n"))
    channel.send("\x03")
    print(channel.makefile("rb").read(), channel.recv_exit_status())


def files():
    sftp = client.open_sftp()
    content = random.Random(1).randbytes(700_000)
    print(sftp.putfo(io.BytesIO(content), "a").st_size)
    sftp.get("a", "back")
    sftp.utime("a", (10**9, 10**9))
    sftp.chmod("a", 0o640)
    sftp.symlink("a", "line\nbreak")
    sftp.mkdir("d", 0o777)
    print(sftp.readlink("line\nbreak"), sorted(sftp.listdir()), sftp.normalize("d/../new"))
    print(oct(sftp.lstat("line\nbreak").st_mode), oct(sftp.stat("line\nbreak").st_mode))
    attempt(sftp.stat, "missing")
    attempt(sftp.open, "missing")
    attempt(sftp.open, "missing", "r+")
    attempt(sftp.open, "missing/a", "w")
    attempt(sftp.open, "a", "wx")
    attempt(sftp.open, "d", "w")
    attempt(sftp.listdir, "a")
    attempt(sftp.readlink, "a")


def random_access():
    sftp = client.open_sftp()
    with sftp.open("a", "w+") as file:
        file.write("0123456789")
        file.seek(20)
        file.write("after a hole")
        file.seek(2)
        file.write("ab")
        print(file.stat().st_size)
        file.seek(0)
        print(file.read())
        file.truncate(25)
    with sftp.open("a", "a") as file:
        file.write("end")
    with sftp.open("a", "r+") as file:
        file.write("x")
        sftp.rename("a", "b")
        file.write("y")
    sftp.open("empty", "a").close()


def opentofu_quoting():
    """OpenTofu 1.13 quotes the first word of each line."""
    script = b'#!/bin/sh\necho "$0"; exit 6\n'
    stdin, stdout, _ = client.exec_command("'scp' -vt .")
    stdin.write(b"C0644 %d terraform_1234567.sh\n%s\0" % (len(script), script))
    stdin.channel.shutdown_write()
    print(stdout.read(), stdout.channel.recv_exit_status())
    run("'chmod' 0777 ./terraform_1234567.sh\n", get_pty=True)
    run("./terraform_1234567.sh\n", get_pty=True)


globals()[sys.argv[1]]()
client.close()
