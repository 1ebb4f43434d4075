"""Stand-ins for hosted receivers, with their documented limits and errors. They are reached by their real URLs.

A proxy on loopback answers for every host, with a certificate from a throwaway authority. It connects nowhere.
"""

import base64
import hashlib
import hmac
import json
import re
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import trustme

SECRET = "s3cretS3cret0123456789abcdef0123"
URLS = {
    "slack": f"https://hooks.slack.com/services/T0001/B0002/{SECRET}",
    "pagerduty": f"https://events.pagerduty.com/integration/{SECRET}/enqueue",
    "discord": f"https://discord.com/api/webhooks/123456789012345678/{SECRET}",
    "teams": f"https://prod-1.westeurope.logic.azure.com:443/workflows/{'a' * 32}/triggers/manual/paths/invoke"
    f"?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={SECRET}",
    "telegram": f"https://api.telegram.org/bot123456789:{SECRET}/sendMessage?chat_id=42",
    "feishu": f"https://open.feishu.cn/open-apis/bot/v2/hook/{SECRET}",
    "dingtalk": f"https://oapi.dingtalk.com/robot/send?access_token={SECRET}&secret=SEC{SECRET}",
    "wecom": f"https://qyapi.weixin.qq.com/cgi-bin/webhook/send?key={SECRET}",
    "ntfy": f"https://ntfy.sh/{SECRET}",
}


def strings(value):
    if isinstance(value, dict | list):
        return [text for each in (value.values() if isinstance(value, dict) else value) for text in strings(each)]
    return [value] if isinstance(value, str) else []


def slack(message, size, query):
    texts = [(each["type"], each["text"]["text"]) for each in message["blocks"] if "text" in each]
    fits = all(0 < len(text) <= (150 if kind == "header" else 3000) for kind, text in texts)
    return (200, "ok") if fits and len(message["blocks"]) <= 50 else (400, "invalid_blocks")


def pagerduty(event, size, query):
    payload = event.get("payload", {})
    whole = event["event_action"] == "resolve" or (
        0 < len(payload["summary"]) <= 1024
        and payload["source"]
        and payload["severity"] in ("critical", "error", "warning", "info")
    )
    valid = whole and event["routing_key"] == SECRET and len(event["dedup_key"]) <= 255 and size <= 512 << 10
    return (202, {"status": "success"}) if valid else (400, {"status": "invalid event"})


def discord(message, size, query):
    texts = [(each["title"], 256) for each in message.get("embeds", ())] + [(message.get("content", ""), 2000)]
    fits = all(len(text) <= limit for text, limit in texts) and len("".join(strings(message))) <= 6000
    return (204, "") if fits else (400, {"code": 50035, "message": "Invalid Form Body"})


def teams(message, size, query):
    is_card = message["attachments"][0]["content"]["type"] == "AdaptiveCard"
    return (202, "") if is_card and size <= 28_000 else (400, "")


def telegram(message, size, query):
    stray = re.search(r"<(?!/?b>)", message["text"]) and message.get("parse_mode") == "HTML"
    return (400, {"ok": False}) if stray or len(message["text"]) > 4096 else (200, {"ok": True})


def feishu(message, size, query):
    return 200, {"code": 0, "msg": "success"} if size <= 20_000 else {"code": 9499, "msg": "Bad Request"}


def dingtalk(message, size, query):
    key = f"SEC{SECRET}"
    signed = base64.b64encode(hmac.digest(key.encode(), f"{query['timestamp'][0]}\n{key}".encode(), hashlib.sha256))
    return 200, {"errcode": 0 if query["sign"][0].encode() == signed and size <= 20_000 else 310000, "errmsg": ""}


def wecom(message, size, query):
    return 200, {"errcode": 0 if len(message["text"]["content"].encode()) <= 2048 else 40058, "errmsg": ""}


def ntfy(message, size, query):
    is_valid = message["topic"] == SECRET and len(message["message"].encode()) <= 4096
    return (200, {"event": "message"}) if is_valid else (400, {"code": 40014})


class Hosted:
    def __init__(self, folder):
        self.messages, self.answers = [], []  # those that it took; (status, body, headers) to give instead
        self.paths = []
        services = {urlsplit(url).hostname: globals()[name] for name, url in URLS.items()}
        authority, context, hosted = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self
        authority.issue_cert(*services).configure_cert(context)
        authority.cert_pem.write_to_path(folder / "authority.pem")

        class Handler(BaseHTTPRequestHandler):
            def do_CONNECT(self):
                self.send_response(200)
                self.end_headers()
                try:
                    with context.wrap_socket(self.connection, server_side=True) as inner:
                        Handler(inner, self.client_address, self.server)
                except ssl.SSLError:
                    pass  # the client does not trust us

            def do_POST(self):
                data = self.rfile.read(int(self.headers["Content-Length"]))
                service, message = services[self.headers["Host"].partition(":")[0]], json.loads(data.decode())
                hosted.paths.append(self.path)
                if hosted.answers:
                    status, body, headers = hosted.answers.pop(0)
                else:
                    (status, body), headers = service(message, len(data), parse_qs(urlsplit(self.path).query)), {}
                    hosted.messages.append(message)
                body = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        proxy, trusted = f"http://127.0.0.1:{self._server.server_port}", str(folder / "authority.pem")
        self.environment = {"https_proxy": proxy, "HTTPS_PROXY": proxy, "no_proxy": "", "NO_PROXY": ""}
        self.environment |= {"SSL_CERT_FILE": trusted, "REQUESTS_CA_BUNDLE": trusted}

    def close(self):
        self._server.shutdown()
        self._server.server_close()
