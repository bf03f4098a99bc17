"""An in-memory S3 server on loopback, with switches for the faults of real servers."""

import hashlib
import os
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


def make_aws_environment(port):
    """Return variables that confine AWS clients to 127.0.0.1:`port`, with dummy credentials."""
    return {
        "AWS_ACCESS_KEY_ID": "dummy-key-id",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


def compute_etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


class FakeS3(ThreadingHTTPServer):
    """Serves one bucket of any name."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.lock = threading.Lock()
        self.reset()

    def reset(self):
        self.objects = {}
        self.format_if_match = str  # maps an ETag to the If-Match value that the server accepts
        self.ignored_headers = set()
        self.has_empty_first_page = False
        # Remaining occurrences of "truncated_body", "conflict" and "error_after_put".
        self.faults = Counter()

    def consume_fault(self, name):
        is_pending = self.faults[name] > 0
        self.faults[name] -= is_pending
        return is_pending


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle_request(self):
        url = urlsplit(self.path)
        key = unquote(url.path).lstrip("/").partition("/")[2]
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            if not key:
                self.list_objects(dict(parse_qsl(url.query)))
            elif self.command in ("GET", "HEAD"):
                self.read_object(key)
            else:
                self.change_object(key, body)

    do_GET = do_HEAD = do_PUT = do_DELETE = handle_request

    def send_reply(self, status, body=b"", etag='""', is_truncated=False):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", etag)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[:-1] if is_truncated else body)
        self.close_connection = is_truncated

    def send_s3_error(self, status, code):
        self.send_reply(
            status, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
        )

    def read_object(self, key):
        if (content := self.server.objects.get(key)) is None:
            self.send_s3_error(404, "NoSuchKey")
            return
        has_body = self.command == "GET" and bool(content)
        is_truncated = has_body and self.server.consume_fault("truncated_body")
        self.send_reply(200, content, compute_etag(content), is_truncated)

    def is_precondition_met(self, content):
        headers = {name for name in ("If-Match", "If-None-Match") if name in self.headers}
        headers -= self.server.ignored_headers
        if content is None:
            return "If-Match" not in headers
        if "If-Match" in headers:
            return self.headers["If-Match"] == self.server.format_if_match(compute_etag(content))
        return not headers

    def change_object(self, key, body):
        if self.server.consume_fault("conflict"):
            self.send_s3_error(409, "ConditionalRequestConflict")
        elif not self.is_precondition_met(self.server.objects.get(key)):
            self.send_s3_error(412, "PreconditionFailed")
        elif self.command == "DELETE":
            self.server.objects.pop(key, None)
            self.send_reply(204)
        else:
            self.server.objects[key] = body
            if self.server.consume_fault("error_after_put"):
                self.send_s3_error(500, "InternalError")
            else:
                self.send_reply(200, etag=compute_etag(body))

    def list_objects(self, query):
        keys = sorted(key for key in self.server.objects if key.startswith(query.get("prefix", "")))
        start = int(query.get("continuation-token", 0))
        stop = start + int(query.get("max-keys", 1000))
        if self.server.has_empty_first_page and "continuation-token" not in query:
            stop = 0
        elements = [
            f"<Contents><Key>{key}</Key><Size>1</Size></Contents>" for key in keys[start:stop]
        ]
        elements.append(f"<IsTruncated>{str(stop < len(keys)).lower()}</IsTruncated>")
        if stop < len(keys):
            elements.append(f"<NextContinuationToken>{stop}</NextContinuationToken>")
        self.send_reply(200, f"<ListBucketResult>{''.join(elements)}</ListBucketResult>".encode())
