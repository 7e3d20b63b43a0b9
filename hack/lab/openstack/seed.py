"""Fills the lab through its public APIs: `seed.py identity | cloud | servers N`."""

import os
import pathlib
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import yaml
from keystoneauth1 import adapter, session
from keystoneauth1.identity import v3

LAB_DIR = pathlib.Path(os.environ["LAB_DIR"])
AUTH_URL = "http://127.0.0.1:5000/v3"
REGION = "RegionOne"
PASSWORD = "lab"
ZONES = {"az-a": "compute-a", "az-b": "compute-b"}
ENDPOINTS = {
    "compute": ("nova", "8774/v2.1"),
    "image": ("glance", "9292"),
    "load-balancer": ("octavia", "9876"),
    "network": ("neutron", "9696"),
    "placement": ("placement", "8778"),
}


class Api(adapter.Adapter):
    """One service, as one user. Each user's project has the user's name."""

    def __init__(self, user: str, service: str) -> None:
        auth = v3.Password(
            AUTH_URL,
            username=user,
            password=PASSWORD,
            project_name=user,
            user_domain_id="default",
            project_domain_id="default",
        )
        super().__init__(
            session.Session(auth, timeout=120),
            service_type=service,
            default_microversion="2.60" if service == "compute" else None,
        )

    def create(self, path: str, kind: str, **fields: Any) -> Any:
        return self.post(path, json={kind: fields}).json()[kind]

    def find(self, path: str, name: str) -> Any:
        return self.get(path, params={"name": name}).json()[path.rsplit("/")[-1]][0]["id"]


def wait(what: str, done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not done():
        if time.monotonic() > deadline:
            sys.exit(f"timed out waiting for {what}")
        time.sleep(0.5)


def identity() -> None:
    keystone = Api("admin", "identity")
    for kind, (name, address) in ENDPOINTS.items():
        service = keystone.create("/services", "service", type=kind, name=name)
        for interface in ("public", "internal"):
            keystone.create(
                "/endpoints",
                "endpoint",
                service_id=service["id"],
                region_id=REGION,
                interface=interface,
                url=f"http://127.0.0.1:{address}",
            )
    accounts = {"service": ["admin", "service"], "demo": ["member"], "other": ["member"]}
    for name, roles in accounts.items():
        project = keystone.create("/projects", "project", name=name, domain_id="default")
        user = keystone.create("/users", "user", name=name, password=PASSWORD, domain_id="default")
        for role in roles:
            role_id = keystone.find("/roles", role)
            keystone.put(f"/projects/{project['id']}/users/{user['id']}/roles/{role_id}")


def network(neutron: Api, name: str, cidrs: list[str], **fields: Any) -> tuple[str, list[str]]:
    """Returns the network's id and its subnets' ids."""
    net = neutron.create("/v2.0/networks", "network", name=name, **fields)["id"]
    subnets = []
    for cidr in cidrs:
        version = 6 if ":" in cidr else 4
        modes = {"ipv6_address_mode": "slaac", "ipv6_ra_mode": "slaac"} if version == 6 else {}
        subnets.append(
            neutron.create(
                "/v2.0/subnets",
                "subnet",
                name=f"{name}-v{version}",
                network_id=net,
                cidr=cidr,
                ip_version=version,
                **modes,
            )["id"]
        )
    return net, subnets


def cloud() -> None:
    nova, glance = Api("admin", "compute"), Api("admin", "image")
    nova.create("/flavors", "flavor", id="small", name="m1.small", vcpus=1, ram=128, disk=1)
    nova.create("/flavors", "flavor", id="large", name="m1.large", vcpus=2, ram=256, disk=2)
    for zone, host in ZONES.items():
        aggregate = nova.create("/os-aggregates", "aggregate", name=zone, availability_zone=zone)
        nova.post(f"/os-aggregates/{aggregate['id']}/action", json={"add_host": {"host": host}})
    image = glance.post(
        "/v2/images",
        json={
            "name": "blank",
            "visibility": "public",
            "tags": ["amphora"],
            "disk_format": "raw",
            "container_format": "bare",
        },
    ).json()["id"]
    glance.put(
        f"/v2/images/{image}/file",
        data=bytes(1024),
        headers={"Content-Type": "application/octet-stream"},
    )

    public, _ = network(
        Api("admin", "network"), "public", ["198.18.0.0/20"], **{"router:external": True}
    )
    amphorae, _ = network(Api("service", "network"), "amphorae", ["10.99.0.0/20"])
    (LAB_DIR / "data/amphora-network").write_text(amphorae)
    neutron = Api("demo", "network")
    _, subnets = network(neutron, "private", ["10.0.0.0/20", "fd00:10::/64"])
    network(neutron, "storage", ["10.1.0.0/20"])
    router = neutron.create(
        "/v2.0/routers", "router", name="router", external_gateway_info={"network_id": public}
    )["id"]
    for subnet in subnets:
        neutron.put(f"/v2.0/routers/{router}/add_router_interface", json={"subnet_id": subnet})
    write_client_files(public, subnets[0])


def write_client_files(public: str, subnet: str) -> None:
    keystone = Api("demo", "identity")
    credential = keystone.create(
        f"/users/{keystone.get_user_id()}/application_credentials",
        "application_credential",
        name="lab",
    )
    password = (
        f"username=demo\npassword={PASSWORD}\ndomain-name=Default\n"
        f"tenant-id={keystone.get_project_id()}"
    )
    appcred = (
        f"application-credential-id={credential['id']}\n"
        f"application-credential-secret={credential['secret']}"
    )
    for name, auth in {"cloud.conf": password, "cloud-appcred.conf": appcred}.items():
        (LAB_DIR / name).write_text(
            f"[Global]\nauth-url={AUTH_URL}\nregion={REGION}\n{auth}\n\n"
            f"[LoadBalancer]\nsubnet-id={subnet}\nfloating-network-id={public}\n"
        )

    clouds: dict[str, dict[str, Any]] = {
        user: {
            "auth": {
                "auth_url": AUTH_URL,
                "username": user,
                "password": PASSWORD,
                "project_name": user,
                "user_domain_name": "Default",
                "project_domain_name": "Default",
            }
        }
        for user in ("demo", "other", "admin")
    }
    clouds["demo-appcred"] = {
        "auth_type": "v3applicationcredential",
        "auth": {
            "auth_url": AUTH_URL,
            "application_credential_id": credential["id"],
            "application_credential_secret": credential["secret"],
        },
    }
    for entry in clouds.values():
        entry["region_name"] = REGION
    (LAB_DIR / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))


def servers(count: str) -> None:
    """Boots node-1, node-2, ... on the private network, alternating zones."""
    nova = Api("demo", "compute")
    image = Api("demo", "image").find("/v2/images", "blank")
    private = Api("demo", "network").find("/v2.0/networks", "private")
    existing = nova.get("/servers", params={"name": "^node-[0-9]+$"}).json()["servers"]
    first = max((int(server["name"][5:]) for server in existing), default=0) + 1

    def settled(server: str) -> bool:
        found = nova.get(f"/servers/{server}").json()["server"]
        if found["status"] == "ERROR":
            sys.exit(f"{found['name']} failed: {found.get('fault')}")
        return bool(found["status"] == "ACTIVE")

    def boot(number: int) -> str:
        name = f"node-{number}"
        server = nova.create(
            "/servers",
            "server",
            name=name,
            imageRef=image,
            flavorRef="small",
            networks=[{"uuid": private}],
            availability_zone=list(ZONES)[(number - 1) % len(ZONES)],
        )["id"]
        wait(name, lambda: settled(server), 300)
        return f"{server} {name}"

    with ThreadPoolExecutor(4) as pool:
        for line in pool.map(boot, range(first, first + int(count))):
            print(line, flush=True)


if __name__ == "__main__":
    steps: dict[str, Callable[..., None]] = {
        "identity": identity,
        "cloud": cloud,
        "servers": servers,
    }
    steps[sys.argv[1]](*sys.argv[2:])
