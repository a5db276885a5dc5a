"""A loopback TCP proxy that springs a trap at a chosen request, or at its reply."""

import re
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Trap:
    """Springs at the request that matches the last of `marks`, once earlier ones have matched the others in turn.

    `strike` says whether the connection lives on. With `hang_up`, its client is cut off before the strike.
    """

    def __init__(self, marks, strike, at_reply, hang_up):
        self.marks, self.strike, self.at_reply, self.hang_up = list(marks), strike, at_reply, hang_up
        self.sprung, self.lock = False, threading.Lock()

    def due(self, request):
        if self.marks and re.search(self.marks[0], request, re.IGNORECASE | re.DOTALL):
            del self.marks[0]
            return not self.marks
        return False

    def spring(self):
        with self.lock:
            self.sprung = self.strike is not None
            return self.strike() if self.sprung else True

    def disarm(self):
        with self.lock:
            self.strike = None


class Wire(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Connection)
        self.upstream, self.port = upstream, self.server_address[1]
        self.address, self.lock = f"127.0.0.1:{self.port}", threading.Lock()
        self.requests, self.armed, self.down = 0, None, False
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @contextmanager
    def trap(self, marks, strike, at_reply=False, hang_up=False):
        self.armed = trap = Trap(marks, strike, at_reply, hang_up)
        try:
            yield trap
        finally:
            self.armed = None
            trap.disarm()

    def trap_for(self, request):
        with self.lock:
            self.requests += 1
            return trap if (trap := self.armed) and trap.due(request) else None


class Connection(socketserver.BaseRequestHandler):
    awaiting_reply = None

    def handle(self):
        host, port = self.server.upstream.split(":")
        with suppress(OSError), socket.create_connection((host, int(port))) as upstream:
            replies = threading.Thread(target=self.pump, args=(upstream, self.request, self.reply_passes), daemon=True)
            replies.start()
            self.pump(self.request, upstream, self.request_passes)
            replies.join()

    def request_passes(self, data):
        trap = self.server.trap_for(data)
        if trap and not trap.at_reply:
            if trap.hang_up:
                self.request.shutdown(socket.SHUT_RDWR)
            return trap.spring()
        self.awaiting_reply = trap or self.awaiting_reply
        return True

    def reply_passes(self, _):
        trap, self.awaiting_reply = self.awaiting_reply, None
        return not trap or trap.spring()

    def pump(self, source, target, passes):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and not self.server.down and passes(data):
                target.sendall(data)
        for end in (source, target):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
