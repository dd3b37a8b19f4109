"""Counts visits in Redis."""
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from os import environ

from redis import Redis, RedisError

store = Redis(environ["REDIS_HOST"], password=environ["REDIS_PASSWORD"], socket_timeout=2)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        try:
            if self.path == "/health":
                store.ping()
                self.answer(200, "ok")
            else:
                self.answer(200, f"visit {store.incr('visits')} on {environ['MUSTER_NODE']}")
        except RedisError as error:
            self.answer(503, str(error))

    def answer(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(f"{text}\n".encode())


ThreadingHTTPServer((environ["MUSTER_ADDRESS"], 8080), Handler).serve_forever()
