"""1,000 catch-all routes that differ in a host, a network or a header's value, beside one without conditions."""

from rig.bench import Bench
from rig.gateways import start_gateway, start_origin
from rig.job import KEY_NUMBER, Job, request
from rig.load import Load, measure_cost
from rig.table import Row

ROUTES = 1000
TERMS = "cost: 2, limits: {items: {token_bucket: 500000/s}}"

# Every gateway gets the same requests. The load fills in the address, with numbers from 100 to 199.
REQUEST = request(fields=f"X-Tenant: t{KEY_NUMBER}\r\nX-Forwarded-For: 1??.1??.1??.1??\r\n").replace(
    "Host: api.", f"Host: h{KEY_NUMBER}.")


def job(conditions: list[str]) -> Job:
    routes = "".join(f"- {{match: /*, {each}{TERMS}}}\n" for each in conditions)
    return Job(request=REQUEST, keys=ROUTES, settings=f"trusted_proxies: 127.0.0.1\nroutes:\n{routes}")


def networks(number: int) -> str:
    """Those of all the routes together hold every address of the load."""
    return ", ".join(f"{100 + number // 10}.{100 + number % 10 * 10 + last}.0.0/16" for last in range(10))


def run(bench: Bench) -> list[Row]:
    numbers = [f"{number:0{len(KEY_NUMBER)}}" for number in range(ROUTES)]
    jobs = {"weir": job([""]),
            "1,000 hosts": job([f"when: {{host: h{number}.example.com}}, " for number in numbers]),
            "1,000 lists of networks": job([f"when: {{ip: [{networks(number)}]}}, " for number in range(ROUTES)]),
            "1,000 header values": job([f"when: {{'header:X-Tenant': t{number}}}, " for number in numbers])}
    loads = [Load(bench, name, start_gateway(bench, "weir", each, start_origin(bench)), each)
             for name, each in jobs.items()]
    return measure_cost(bench, "No conditions", {load.name: (load.server, load.flat_out) for load in loads})
