"""An SMTP server that demands STARTTLS and a login, and prints each mail as a line of JSON."""

import email
import email.policy
import json
import ssl
import sys

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult


class Printer:
    async def handle_DATA(self, server, session, envelope):  # noqa: N802
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        print(json.dumps({"to": envelope.rcpt_tos, "subject": mail["subject"], "text": mail.get_content()}), flush=True)
        return "250 OK"


def check_login(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"quoron", b"right"), handled=False)


host, port = sys.argv[1].split(":")
tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
tls.load_cert_chain("mail.crt", "mail.key")
rules = {"tls_context": tls, "require_starttls": True, "auth_required": True, "authenticator": check_login}
Controller(Printer(), hostname=host, port=int(port), server_hostname="localhost", **rules).start()
print("listening", flush=True)
sys.stdin.read()
