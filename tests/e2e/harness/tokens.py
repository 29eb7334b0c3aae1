"""An issuer of JSON Web Tokens on loopback, with a discovery document and a JWKS."""

import base64
import json
import time
import uuid

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from .upstream import Reply, Upstream

CURVES = {"ES256": ec.SECP256R1, "ES384": ec.SECP384R1}


def encoded(value):
    """Bytes, or else their JSON, in base64url."""
    raw = value if isinstance(value, bytes) else json.dumps(value).encode()
    return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()


def with_claims(token, **claims):
    """The token with other claims, which its signature does not fit."""
    header, _, signature = token.split(".")
    return ".".join([header, encoded(jwt.decode(token, options={"verify_signature": False}) | claims), signature])


class SigningKey:
    def __init__(self, algorithm="ES256"):
        self.algorithm, self.id = algorithm, uuid.uuid4().hex[:8]
        curve = CURVES.get(algorithm)
        self.private = ec.generate_private_key(curve()) if curve else rsa.generate_private_key(65537, 2048)
        numbers, size = self.private.public_key().public_numbers(), self.private.key_size // 8
        if curve:
            parts = {"kty": "EC", "crv": f"P-{size * 8}", "x": encoded(numbers.x.to_bytes(size, "big")),
                     "y": encoded(numbers.y.to_bytes(size, "big"))}
        else:
            parts = {"kty": "RSA", "n": encoded(numbers.n.to_bytes(size, "big")), "e": "AQAB"}
        self.jwk = parts | {"kid": self.id, "alg": algorithm, "use": "sig"}


class Issuer(Upstream):
    """It publishes `keys`, and signs with the last of them."""

    def __init__(self, algorithm="ES256", **options):
        self.keys = [SigningKey(algorithm)]
        super().__init__(self.publish, **options)

    def publish(self, request):
        if request.path == "/.well-known/openid-configuration":
            return Reply(json={"issuer": self.url, "jwks_uri": f"{self.url}/keys"})
        return Reply(json=self.jwks)

    @property
    def jwks(self):
        return {"keys": [key.jwk for key in self.keys]}

    @property
    def fetches(self):
        return sum(request.path == "/keys" for request in self.requests)

    def setting(self, **more):
        return {"issuer": self.url, "audience": "api", **more}

    def user(self, sub):
        """The name that usage and bans give a user."""
        return f"user:{sub}@{self.address}"

    def token(self, sub="ada", key=None, header=None, **claims):
        """A new one each time. A claim of None is left out."""
        key = key or self.keys[-1]
        usual = {"iss": self.url, "aud": "api", "sub": sub, "exp": int(time.time()) + 3600, "jti": uuid.uuid4().hex}
        kept = {name: value for name, value in (usual | claims).items() if value is not None}
        return jwt.api_jws.encode(json.dumps(kept).encode(), key.private, key.algorithm, header or {"kid": key.id})
