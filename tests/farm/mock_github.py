"""As much of GitHub's REST API as a comment needs, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "ghs_0123456789secret"
BOT = "github-actions[bot]"


class MockGitHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.login = BOT
        self.comments = []
        self.requests = []
        #: For a method: answers to give first, as (status, headers, message, whether the request takes effect).
        self.faults = {}
        self.link_origin = self.url
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, body, login):
        self.comments.append({"id": len(self.comments) + 1, "body": body, "user": {"login": login}})
        return self.comments[-1]

    def answer(self, method, path, body):
        if path == "/user":
            return (403, {}, {}) if self.login.endswith("[bot]") else (200, {}, {"login": self.login})
        if len(body.get("body", "")) > 65_536:
            return 422, {}, {"message": "Body is too long"}
        if method == "PATCH":
            self.comments[int(path.rpartition("/")[2]) - 1].update(body)
            return 200, {}, {}
        if not re.match(r"/(repos/o/r|repositories/1)/issues/7/comments", path):
            return 404, {}, {"message": "Not Found"}
        if method == "POST":
            return 201, {}, self.add(body["body"], self.login)
        page = int(found[1]) if (found := re.search(r"&page=(\d+)", path)) else 1
        link = f'<{self.link_origin}/repositories/1/issues/7/comments?per_page=100&page={page + 1}>; rel="next"'
        return 200, {"Link": link} if len(self.comments) > 100 * page else {}, self.comments[100 * (page - 1) :][:100]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        server.requests.append(self.command)
        if (given := self.headers["Authorization"]) != f"Bearer {TOKEN}":
            status, headers, answer = 401, {}, {"message": f"Bad credentials: {given}"}
        elif server.faults.get(self.command) and self.path != "/user":
            status, headers, message, acts = server.faults[self.command].pop(0)
            answer = {"message": message}
            if acts:
                server.answer(self.command, self.path, body)
            if status is None:
                return
        else:
            status, headers, answer = server.answer(self.command, self.path, body)
        data = json.dumps(answer).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
