"""Makes many connections to an echo server, through a forwarded socket or a SOCKS port."""

import socket
import sys


def through_socket():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect("socket")
    return connection


def through_socks(port, destination):
    connection = socket.create_connection(("127.0.0.1", int(port)))
    connection.sendall(b"\5\1\0")
    assert connection.recv(2, socket.MSG_WAITALL) == b"\5\0"
    connection.sendall(b"\5\1\0\3\x09localhost" + int(destination).to_bytes(2, "big"))
    assert connection.recv(10, socket.MSG_WAITALL)[1] == 0
    return connection


if sys.argv[1] == "free":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(listener.getsockname()[1])
    sys.exit()

connect = {"socket": through_socket, "socks": through_socks}[sys.argv[1]]
for number in range(int(sys.argv[2])):
    with connect(*sys.argv[3:]) as connection:
        connection.sendall(b"%02d" % number)
        print(connection.recv(2, socket.MSG_WAITALL))
