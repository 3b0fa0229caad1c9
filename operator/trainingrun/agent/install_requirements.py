"""Installs `code.requirements`. It is passed to the run's own Python, which may be as old as 3.6.

Arguments: a folder, the termination log, the revision's versions if it has any yet, and pip's words.
"""

import contextlib
import glob
import json
import os
import re
import subprocess
import sys
import venv

# What the kubelet reads of a termination log.
ROOM = 4096


def create(root: str) -> None:
    """Sees the image's packages. Unlike --target it does not fetch torch again, and unlike --prefix it
    uninstalls nothing from the image."""
    venv.create(root, symlinks=True, clear=True)
    packages = glob.glob(root + "/lib/*/site-packages")[0]
    os.symlink(packages, root + "/packages")
    with open(packages + "/image.pth", "w") as file:
        for path in sys.path:
            if path.endswith(("site-packages", "dist-packages")):
                file.write(f"import site; site.addsitedir({path!r})\n")
    os.mkdir(root + "/tmp")


def versions(root: str) -> str:
    """Those asked for by name first. What came from an address or a folder has no version to ask for."""
    found = []
    for about in glob.glob(root + "/packages/*.dist-info"):
        if not os.path.exists(about + "/direct_url.json"):
            with open(about + "/METADATA", errors="replace") as file:
                fields = dict(reversed(re.findall(r"(?m)^(Name|Version): *(\S+)", file.read())))
            found.append((not os.path.exists(about + "/REQUESTED"), "{Name}=={Version}\n".format(**fields)))
    return "".join(line for _, line in sorted(found)) + "end\n"


def main(root: str, report: str, pins: str, *wanted: str) -> int:
    create(root)
    os.environ.update(
        TMPDIR=root + "/tmp", PIP_NO_CACHE_DIR="1", PIP_DISABLE_PIP_VERSION_CHECK="1", PIP_USER="0"
    )
    # Python compiles what it imports, which is a small part of most packages.
    pip = [root + "/bin/python", "-m", "pip", "install", "--no-input", "--no-compile"]
    # pip fills in ${NAME} only in a requirements file.
    pip += [re.sub("[$]{([A-Z0-9_]+)}", lambda name: os.getenv(name[1]) or name[0], word) for word in wanted]
    if pins:
        with open(root + "/pins.txt", "w") as file:
            file.write(pins.replace(" ", "\n"))
        # The search for conflicts reads every package of the image, and the first attempt's log has its result.
        pip += ["--constraint", root + "/pins.txt", "--no-warn-conflicts"]
    done = subprocess.run(pip, stderr=subprocess.PIPE)
    sys.stderr.buffer.write(done.stderr)
    with contextlib.suppress(OSError, KeyError), open(report, "w") as file:
        if not (pins or done.returncode):
            file.write(versions(root)[:ROOM])
        elif pins and b"ResolutionImpossible" in done.stderr:
            cause = done.stderr.decode(errors="replace").partition("ERROR: ")[2].partition("\n")[0]
            fix = (
                "The revision keeps to status.requirements. If those are gone or no longer fit, change rerun."
            )
            json.dump({"message": f"{cause[:300]} {fix}"}, file)
    return done.returncode if done.returncode >= 0 else 128 - done.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
