"""The Dask operator's own functions, in its own environment, with stand-ins for Kubernetes' API and DNS.

`CLUSTER.yaml build` prints what it would create. `CLUSTER.yaml HOST` answers each line of input with one of JSON.
"""

import asyncio
import json
import logging
import socket
import sys
from pathlib import Path
from unittest.mock import AsyncMock, patch

import aiohttp
import yaml
from box import Box
from dask_kubernetes.operator import networking
from dask_kubernetes.operator.controller import controller

cluster, host = yaml.safe_load(Path(sys.argv[1]).read_text()), sys.argv[2]
name, scheduler, worker = cluster["metadata"]["name"], cluster["spec"]["scheduler"], cluster["spec"]["worker"]
made = {
    "scheduler": controller.build_scheduler_deployment_spec(name, scheduler["spec"], {}, {}),
    "service": controller.build_scheduler_service_spec(name, scheduler["service"], {}, {}),
    "worker": controller.build_worker_deployment_spec(f"{name}-default", "jobs", name, "0", worker["spec"], {}, {}),
}
service = made["service"]["metadata"]["name"]


async def answer(request, *arguments):
    if request == "target":
        return await controller.get_desired_workers(service, "jobs")
    if request == "retire":
        return await controller.retire_workers(1, service, f"{name}-default", "jobs", logging.getLogger())
    port, path = arguments
    try:
        async with aiohttp.request("GET", f"http://{host}:{port}{path}") as response:
            return response.status
    except aiohttp.ClientConnectorError:
        return "refused"


def resolve(asked, *arguments, real=socket.getaddrinfo, **options):
    assert asked in (host, f"{service}.jobs")
    return real(host, *arguments, **options)


if host == "build":
    print(json.dumps(made))
else:
    found = Box(made["service"])
    found.metadata.namespace = "jobs"
    with (
        patch.object(networking.Service, "get", AsyncMock(return_value=found)),
        patch.object(socket, "getaddrinfo", resolve),
        patch.object(controller, "rpc", side_effect=SystemExit("the operator fell back to Dask's own port")),
    ):
        for line in sys.stdin:
            print(json.dumps(asyncio.run(answer(*line.split()))), flush=True)
