"""A PostgreSQL server of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path

PASSWORD = "s3cret-w0rd"


def programs():
    """The folder of PostgreSQL's programs, on the PATH or where Debian puts them."""
    found = [shutil.which("pg_ctl"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))]
    return next((Path(x).resolve().parent for x in found if x), None)


class Server:
    def __init__(self, durable=False):
        self.folder, self._numbers = Path(tempfile.mkdtemp(prefix="postgres")), count()
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._options = f"-h 127.0.0.1 -p {self.port} -k '' {'' if durable else '-F'}"
        self._run("initdb", "-N", "-U", "bandit", "-A", "md5", "--pwfile=password", "-E", "UTF8")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", self._options)

    def stop(self):
        """As a crash would."""
        self._run("pg_ctl", "stop", "-w", "-m", "immediate")

    def url(self, database="postgres"):
        return f"postgresql://bandit:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def database(self):
        """The URL of a new one."""
        sql(self.url(), f"CREATE DATABASE {(name := f'shop{next(self._numbers)}')}")
        return self.url(name)

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", "data", *arguments]
        subprocess.run(
            command, cwd=self.folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )


def sql(url, statement):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class Cable:
    """Passes bytes to a server. Once told to, it breaks at the next message with some words."""

    def __init__(self, server, url):
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), server.port
        self.url = url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self.words, self.delivers = None, False
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            near, far = (
                self._listener.accept()[0],
                socket.create_connection(("127.0.0.1", self._port)),
            )
            for ends in ((near, far, True), (far, near, False)):
                threading.Thread(target=self._pass, args=ends, daemon=True).start()

    def _pass(self, source, sink, outward):
        with suppress(OSError), source:
            while data := source.recv(2**16):
                if outward and self.words and self.words in data:
                    self.words = None
                    source.shutdown(socket.SHUT_RDWR)
                    sink.sendall(data * self.delivers)
                    threading.Event().wait(0.1)
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
