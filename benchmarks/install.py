"""Install outside the checkout, from a wheel and from a git URL, use the product, and weigh what came with it.

Everything is built from the last commit. Dependencies come from the index that uv is set to use.
"""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import tarfile
import tempfile
import tomllib
import zipfile
from collections import Counter
from pathlib import Path

from benchmarks.loopback import ANSWER, Script, serving

ROOT = Path(__file__).resolve().parents[1]
PYTHONS = ("3.11", "3.13")
EVAL_SET = "eval/champs_eval.json"
QUESTION = "Will the bridge open on time?"
_SIZES = """
import importlib.metadata, json
print(json.dumps({d.name: sum(f.locate().stat().st_size for f in d.files) for d in importlib.metadata.distributions()}))
"""


def run(*command: object, cwd: Path, env: dict[str, str] | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    expect(done.returncode == 0, f"`{' '.join(words)}` exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise SystemExit(f"FAILED: {otherwise}")


def build(clone: Path) -> tuple[Path, Path]:
    """uv builds the sdist, and then the wheel from that. Files of a checkout in use must stay out of both."""
    for stray in (".env", "history.csv", "2027-01-31.acme.1.json", "runs/a.json", "reports/a.html"):
        (clone / stray).parent.mkdir(exist_ok=True)
        (clone / stray).write_text("private")
    run("uv", "build", cwd=clone)
    return next(clone.glob("dist/*.tar.gz")), next(clone.glob("dist/*.whl"))


def check_contents(clone: Path, sdist: Path, wheel: Path) -> set[str]:
    """Returns the files of the package."""
    tracked = set(run("git", "ls-files", cwd=clone).splitlines())
    sources = {name for name in tracked if name.startswith("src/")}
    wanted = {name.removeprefix("src/") for name in sources} | {"llmforecast/evals/champs_eval.json"}
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if ".dist-info/" not in name}
    expect(in_wheel == wanted, f"the wheel lacks {wanted - in_wheel}, and also has {in_wheel - wanted}")
    with tarfile.open(sdist) as archive:
        in_sdist = {name.partition("/")[2] for name in archive.getnames()} - {"PKG-INFO"}
    expect(in_sdist <= tracked, f"the sdist has {in_sdist - tracked}, which git does not")
    needed = sources | {EVAL_SET, "LICENSE"} | {name for name in tracked if name.startswith("tests/")}
    expect(needed <= in_sdist, f"the sdist lacks {needed - in_sdist}")
    data = sum(not name.endswith(".py") for name in in_wheel)
    print(f"Wheel: {wheel.stat().st_size / 1e6:.2f} MB, {len(in_wheel)} files, {data} of them not Python.")
    print(f"Sdist: {sdist.stat().st_size / 1e6:.2f} MB, {len(in_sdist)} files.")
    return wanted


def install(venv: Path, requirement: str, cutoff: str) -> Counter[str]:
    """Returns the bytes of each package, without bytecode."""
    python = venv / "bin" / "python"
    run("uv", "pip", "install", "--python", python, "--exclude-newer", cutoff, requirement, cwd=venv)
    return Counter(json.loads(run(python, "-I", "-B", "-c", _SIZES, cwd=venv)))


def use(venv: Path, url: str) -> None:
    """In an empty folder, with no setting but the model's address and key."""
    home = venv / "home"
    home.mkdir()
    env = {"HOME": str(home), "LLMFORECAST_DEEPSEEK_URL": url, "DEEPSEEK_API_KEY": "stand-in"}

    def product(*args: object) -> str:
        return run(venv / "bin" / "llmforecast", *args, cwd=home, env=env)

    quick = ("--provider", "deepseek", "--search", "none", "--trials", 2)
    forecast = json.loads(product("forecast", QUESTION, *quick, "--json"))
    expect(abs(forecast["probability"] - ANSWER) < 1e-9, f"the forecast is {forecast['probability']}")
    product("eval", "run", "--label", "installed", *quick)
    ends = [json.loads(path.read_bytes())["status"] for path in home.glob("eval_runs/installed/*.json")]
    expect(ends == ["complete"] * 6, f"the runs of the eval set are {ends}")
    for args in ((forecast["id"],), ()):
        page = home / f"report-{len(args)}.html"
        product("report", *args, "--out", page)
        expect(QUESTION in page.read_text(encoding="utf-8"), f"{page.name} lacks the question")


def describe(sizes: Counter[str]) -> str:
    largest = ", ".join(f"{name} {size / 1e6:.0f}" for name, size in sizes.most_common(3))
    return f"{len(sizes)} packages, {sizes.total() / 1e6:.0f} MB ({largest})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=PYTHONS, help="versions, or paths of interpreters")
    pythons = parser.parse_args().pythons
    os.environ["UV_PYTHON_DOWNLOADS"] = "never"
    with tempfile.TemporaryDirectory() as folder, serving(Script(latency=0, steps=1)) as url:
        scratch, clone = Path(folder), Path(folder, "clone")
        run("git", "clone", ROOT, clone, cwd=scratch)
        commit = run("git", "rev-parse", "HEAD", cwd=clone).strip()
        cutoff = tomllib.loads((clone / "pyproject.toml").read_text())["tool"]["uv"]["exclude-newer"]
        sdist, wheel = build(clone)
        files = check_contents(clone, sdist, wheel)
        origins = {"wheel": wheel.as_uri(), "git": f"git+{ROOT.as_uri()}@{commit}"}
        for number, python in enumerate(pythons):
            for name, origin in origins.items():
                venv = scratch / f"{name}-{number}"
                run("uv", "venv", "--python", python, venv, cwd=scratch)
                label = f"{run(venv / 'bin' / 'python', '--version', cwd=venv).strip()}, {name}"
                sizes = install(venv, f"llmforecast @ {origin}", cutoff)
                site = next(venv.glob("lib/*/site-packages"))
                expect(all((site / file).is_file() for file in files), f"{label}: files are missing")
                use(venv, url)
                print(f"{label}: forecast, eval set and reports work. {describe(sizes)}", flush=True)
                if name == "wheel":
                    sizes = install(venv, f"llmforecast[local] @ {origin}", cutoff)
                    run(venv / "bin" / "python", "-c", "import gguf, huggingface_hub, xllamacpp", cwd=venv)
                    print(f"{label}, with `local`: {describe(sizes)}", flush=True)


if __name__ == "__main__":
    main()
