"""An HTTP/2 client that a test steers frame by frame."""

import struct

import h2.config
import h2.connection
import h2.events

from .message import Headers, Response

DATA, HEADERS, PRIORITY, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = range(10)
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes([0, 0, 0, SETTINGS, 0, 0, 0, 0, 0])
GET_BLOCK = b"\x82\x86\x84\x01\x01a"
OK_BLOCK = b"\x88"


def frame(kind, flags, stream, payload=b""):
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def next_request(peer):
    """Skips to the next block of headers that a server is sent, and returns its stream."""
    while True:
        length, kind, _, stream = struct.unpack(">IBBI", b"\0" + peer.read(9))
        peer.read(length)
        if kind == HEADERS:
            return stream


class Http2Client:
    """Over a Connection. A stream's window is opened as its data arrives, unless its id is in `unread`."""

    def __init__(self, connection):
        self.socket = connection.socket
        self.h2 = h2.connection.H2Connection(h2.config.H2Configuration(
            header_encoding="utf-8", validate_outbound_headers=False, normalize_outbound_headers=False))
        self.h2.initiate_connection()
        self.h2.increment_flow_control_window(1 << 30)
        self.responses, self.ended, self.resets, self.unread = {}, set(), {}, set()
        self.goaways = []

    def start(self, path="/", method="GET", headers=(), end=True):
        """Queues a request, and returns its stream's id."""
        stream = self.h2.get_next_available_stream_id()
        pseudo = [(":method", method), (":scheme", "http"), (":authority", "a"), (":path", path)]
        self.h2.send_headers(stream, pseudo + Headers(headers).items(), end_stream=end)
        return stream

    def flush(self):
        self.socket.sendall(self.h2.data_to_send())

    def pump_until(self, condition):
        """Returns False if the connection ends first."""
        self.flush()
        while not condition():
            if not (data := self.socket.recv(1 << 16)):
                return False
            for event in self.h2.receive_data(data):
                self._note(event)
            self.flush()
        return True

    def response(self, stream):
        assert self.pump_until(lambda: stream in self.ended or stream in self.resets), self.goaways
        assert stream in self.ended, f"reset with {self.resets[stream]!r}"
        return self.responses[stream]

    def _note(self, event):
        if isinstance(event, h2.events.ResponseReceived):
            fields = Headers(event.headers)
            self.responses[event.stream_id] = Response(version="HTTP/2", status=int(fields[":status"]), headers=fields)
        elif isinstance(event, h2.events.DataReceived):
            self.responses[event.stream_id].body += event.data
            if event.stream_id not in self.unread:
                self.h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.TrailersReceived):
            self.responses[event.stream_id].trailers = Headers(event.headers)
        elif isinstance(event, h2.events.StreamEnded):
            self.ended.add(event.stream_id)
        elif isinstance(event, h2.events.StreamReset):
            self.resets[event.stream_id] = event.error_code
        elif isinstance(event, h2.events.ConnectionTerminated):
            self.goaways.append(event.error_code)
