"""A spyne policy service. Usage: soap_server.py HOST:PORT VERSION CALL_LOG.

Each call appends its policy id to CALL_LOG. While the file CALL_LOG.down exists,
every call raises an exception, which spyne reports as a Server fault.
"""

import os
import sys
from socketserver import ThreadingMixIn
from wsgiref.simple_server import WSGIServer, make_server

from spyne import Application, Array, ComplexModel, Decimal, Fault, ServiceBase, Unicode, rpc
from spyne.protocol.soap import Soap11, Soap12
from spyne.server.wsgi import WsgiApplication

WSSE = "http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd"
address, version, call_log = sys.argv[1:]


class UsernameToken(ComplexModel):
    __namespace__ = WSSE
    Username = Unicode
    Password = Unicode


class Security(ComplexModel):
    __namespace__ = WSSE
    UsernameToken = UsernameToken


class Quote(ComplexModel):
    __namespace__ = "urn:policies"
    holder = Unicode
    premium = Decimal
    risks = Array(Unicode, member_name="risk")


class PolicyService(ServiceBase):
    __in_header__ = Security

    @rpc(Unicode, Unicode, _returns=Quote)
    def GetQuote(ctx, policy, holder):
        with open(call_log, "a", encoding="utf-8") as log:
            log.write(policy + "\n")
        if ctx.in_header.UsernameToken.Password != os.environ["SOAP_PASSWORD"]:
            raise Fault("Server.Authentication", "wrong password")
        if os.path.exists(call_log + ".down"):
            raise ConnectionError("the database is down")
        if policy.startswith("expired"):
            raise Fault("Client.PolicyExpired", f"policy {policy} has expired")
        return Quote(holder=holder, premium="30.50", risks=["fire"])


class ThreadingServer(ThreadingMixIn, WSGIServer):
    request_queue_size = 64


protocol = {"1.1": Soap11, "1.2": Soap12}[version]
application = Application(
    [PolicyService], "urn:policies", in_protocol=protocol(validator="lxml"), out_protocol=protocol()
)
host, port = address.split(":")
server = make_server(host, int(port), WsgiApplication(application), ThreadingServer)
print("listening", file=sys.stderr, flush=True)
server.serve_forever()
