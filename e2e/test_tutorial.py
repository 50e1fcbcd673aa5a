"""The tutorial's commands, exactly as printed."""

import os
import re
import subprocess

from harness import ROOT
from harness.programs import BATON
from support import Bucket


def test_the_tutorial_works():
    page = (ROOT / "docs/kubernetes.md").read_text()
    tutorial = page.split("## Tutorial")[1].split("\n## ")[0]
    _enter_the_sandbox, *steps = re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL)
    env = os.environ | {"PATH": f"{BATON.parent}:{os.environ['PATH']}"}
    try:
        script = ["bash", "-e", "-c", "".join(steps)]
        output = subprocess.check_output(script, cwd=ROOT, env=env, text=True)
    finally:
        for version in ("1", "2"):
            Bucket("digits").remove(version)
    assert ":7:seven" in output
    assert "Version 2 is serving" in output
