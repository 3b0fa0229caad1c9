"""Python packages, and an index of them on loopback."""

import contextlib
from collections.abc import Callable, Iterator

from harness.origins import reply, web_server, zip_of


def wheel(name: str, source: str, version: str = "1.0", needs: str = "") -> bytes:
    about = f"{name}-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    metadata += f"Requires-Dist: {needs}\n" if needs else ""
    return zip_of(
        {
            f"{name}.py": source.encode(),
            f"{about}/METADATA": metadata.encode(),
            f"{about}/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{about}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n".encode(),
            f"{about}/RECORD": b"",
        }
    )


@contextlib.contextmanager
def package_index() -> Iterator[tuple[str, Callable[..., bytes]]]:
    """Its address, and a function that publishes a release, whose module holds its `VERSION`."""
    files: dict[str, bytes] = {}

    def publish(name: str, version: str, needs: str = "") -> bytes:
        content = wheel(name, f"VERSION = {version!r}", version, needs)
        return files.setdefault(f"{name}-{version}-py3-none-any.whl", content)

    def page(request) -> None:
        links = "".join(f'<a href="/files/{name}">{name}</a>' for name in files)
        reply(request, 200, f"<!DOCTYPE html>{links}".encode(), Content_Type="text/html")

    def download(request) -> None:
        reply(request, 200, files[request.path.removeprefix("/files/")])

    with web_server({"/simple/": page, "/files/": download}) as address:
        yield f"{address}/simple/", publish
