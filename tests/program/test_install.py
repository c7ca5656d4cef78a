"""`make install` and `make package`, used from where the clone cannot be seen."""

import ast
import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from harness import BUILD, ROOT, keel, run
from scripted_chat import write_scripted_model
from stand_ins import STAND_INS, Machine

pytestmark = pytest.mark.skipif(
    BUILD != ROOT / "build", reason="make install takes what is in the folder named build"
)

HIDE = 'mount -t tmpfs none "$1" && cd / && shift && exec "$@"'
NAMESPACE = ["unshare", "--mount", "--map-root-user"]


def away(*command, **options):
    """Runs a command with an empty folder in the clone's place."""
    if subprocess.run([*NAMESPACE, "true"], capture_output=True).returncode:
        pytest.skip("this user may not make a mount namespace, to hide the clone")
    return run(*NAMESPACE, "sh", "-c", HIDE, "sh", ROOT, *command, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("make", "-C", ROOT, "install", f"PREFIX={folder}/first place")
    return (folder / "first place").rename(folder / "moved")


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    if not shutil.which("dpkg-deb"):
        pytest.skip("this system has no dpkg")
    run("make", "-C", ROOT, "package")
    (made,) = BUILD.glob(f"keel_{keel('--version').stdout.split()[1]}_*.deb")
    return shutil.copy(made, tmp_path_factory.mktemp("package"))


@pytest.fixture(scope="module")
def unpacked(package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    run("dpkg-deb", "-x", package, folder)
    return folder / "usr"


@pytest.fixture(params=["installed", "unpacked"])
def prefix(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def gpu(tmp_path):
    """The variables of a machine with one stand-in GPU, whose driver is outside the clone."""
    env = Machine(tmp_path).have("sm_61").env
    return env | {"LD_LIBRARY_PATH": str(shutil.copytree(STAND_INS / "cuda", tmp_path / "driver"))}


def compiled(prefix, source, folder):
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = shlex.split(away("pkg-config", "--cflags", "--libs", "keel", env=env).stdout)
    program = folder / source.stem
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    away("cc", *strict, source, *flags, f"-Wl,-rpath,{prefix}/lib", "-o", program)
    return program


def example(prefix, name):
    return prefix / "share/doc/keel/examples" / name


def greedy(model, *flags):
    return keel("run", "-m", model, "--temp", 0, "--device", "cpu", *flags).stdout


def test_the_licence_covers_each_library_that_the_program_links(prefix):
    folder = prefix / "share/doc/keel"
    assert "The keel authors" in (folder / "LICENSE").read_text()
    linked = re.findall(
        r"NEEDED +(lib[a-z0-9]+)", away("objdump", "-p", prefix / "bin/keel").stdout
    )
    listed = (folder / "docs/reference/licences.md").read_text().replace("`zlib1g`", "`libz`")
    assert len(linked) > 5
    assert [name for name in linked if f"`{name}" not in listed] == []


def test_the_program_and_the_library_answer_and_find_the_helper(prefix, toy_model, gpu, tmp_path):
    assert away("ls", ROOT).stdout == ""
    program = prefix / "bin/keel"
    listed = json.loads(away(program, "devices", "--json", env=gpu).stdout)["devices"]
    assert (listed[0]["name"], listed[0]["verdict"]) == ("cuda0", "chosen")
    flags = ["-p", "hello", "-n", 200]
    wanted = greedy(toy_model, *flags)
    assert away(program, "run", "-m", toy_model, "--temp", 0, *flags).stdout == wanted

    devices = away(compiled(prefix, example(prefix, "devices.c"), tmp_path), env=gpu)
    assert re.fullmatch(r"cuda0 \(chosen\): .*\ncpu \(usable\): .*\n", devices.stdout)
    assert devices.stderr == ""
    chat = compiled(prefix, example(prefix, "chat.c"), tmp_path)
    assert away(chat, toy_model, "hello", "cpu").stdout == wanted
    on_gpu = away(chat, toy_model, "hello", env=gpu)
    assert on_gpu.stdout[:20] == wanted[:20]
    assert on_gpu.stderr.endswith("100%\nrunning on cuda0\n")


def test_a_batch_answers_as_the_program_does(installed, toy_model, tmp_path):
    texts = ["one", "a longer text", "three"]
    done = away(compiled(installed, example(installed, "batch.c"), tmp_path), toy_model, *texts)
    wanted = [text + greedy(toy_model, "--raw", "-p", text, "-n", 24) for text in texts]
    assert (done.stdout, done.stderr) == ("".join(wanted), "")


def test_the_example_calls_a_tool_and_answers_from_its_result(installed, tmp_path):
    program = compiled(installed, example(installed, "tools.c"), tmp_path)
    done = away(program, write_scripted_model(tmp_path / "scripted.gguf"), "Oslo?")
    assert (done.stdout, done.stderr) == ('[weather {"city": "Oslo"}: 3 C]\nIt is cold.\n', "")


def test_python_gets_the_chances_that_transformers_gives(installed, real_model, real_model_folder):
    script, env = example(installed, "next_token.py"), {"LD_LIBRARY_PATH": f"{installed}/lib"}
    assert "no such.gguf" in away("python3", script, "no such.gguf", "", env=env, status=1).stderr
    text = "One, two, three,"
    lines = away("python3", script, real_model("F32"), text, env=env).stdout.splitlines()
    got = {ast.literal_eval(line[7:]): float(line[:6]) for line in lines}
    assert next(iter(got)) == " four"
    pytest.importorskip("torch")
    library = pytest.importorskip("transformers")
    words = library.AutoTokenizer.from_pretrained(real_model_folder)
    model = library.AutoModelForCausalLM.from_pretrained(real_model_folder).float()
    best = model(**words(text, return_tensors="pt")).logits[0, -1].softmax(0).topk(5)
    pieces = [words.decode([token]) for token in best.indices.tolist()]
    assert got == pytest.approx(dict(zip(pieces, best.values.tolist(), strict=True)), abs=2e-3)


def test_cmake_links_both_libraries_and_the_static_one_finds_keel_on_path(installed, gpu, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(user C)\nfind_package(keel 0.1 REQUIRED)\n"
        + "".join(
            f'add_executable(with_{kind} "{example(installed, "devices.c")}")\n'
            f"target_link_libraries(with_{kind} keel::{kind})\n"
            for kind in ("keel", "static")
        )
    )
    built = tmp_path / "a/b/build"
    away("cmake", "-S", tmp_path, "-B", built, f"-DCMAKE_PREFIX_PATH={installed}")
    away("cmake", "--build", built)
    assert away(built / "with_keel", env=gpu).stdout.startswith("cuda0 (chosen)")
    assert "libkeel" not in run("readelf", "-d", built / "with_static").stdout
    lost = away("env", "PATH=", built / "with_static", env=gpu, status=1)
    assert "cannot probe drivers" in lost.stderr
    found = away("env", f"PATH={installed}/bin", built / "with_static", env=gpu)
    assert found.stdout.startswith("cuda0 (chosen)")


COMMA_PROGRAM = r"""
#include <keel.h>
#include <locale.h>
#include <stdio.h>
int main(int argc, char **argv) {
    keel_model *model;
    keel_context *context;
    keel_token *tokens;
    const keel_event *event;
    char *text;
    keel_chat chat = {sizeof chat, &(keel_message){"user", ""}, 1,
        .template_source = "{{ '%.2f' % 0.25 }}"};
    keel_request request = {sizeof request, .max_tokens = 40,
        .json_schema = "{\"type\": \"number\", \"minimum\": 1.25, \"maximum\": 1.5}"};
    if (argc != 2 || !setlocale(LC_NUMERIC, "comma") || keel_model_open(argv[1], &model, 0) ||
        keel_context_create(model, 0, &context, 0) ||
        keel_tokenize_chat(model, &chat, &tokens, &request.prompt_count, 0) ||
        keel_detokenize(model, tokens, request.prompt_count, 0, &text, &(size_t){0}, 0))
        return 1;
    printf("%.1f %s ", 0.5, text);
    request.prompt = tokens;
    keel_submit(context, &request, 0, 0);
    while (!keel_next(context, &event, 0) && event) fputs(event->text, stdout);
    return 0;
}
"""


def test_the_hosts_locale_changes_no_number(installed, toy_model, tmp_path):
    (tmp_path / "charmap").write_text("CHARMAP\n<U002C> \\x2c\n<U002E> \\x2e\nEND CHARMAP\n")
    (tmp_path / "source").write_text(
        'LC_NUMERIC\ndecimal_point "<U002C>"\nthousands_sep ""\ngrouping -1\nEND LC_NUMERIC\n'
    )
    # Its status tells of the categories that are left out.
    subprocess.run(
        ["localedef", "-c", "-f", "./charmap", "-i", "./source", "./comma"], cwd=tmp_path
    )
    (tmp_path / "host.c").write_text(COMMA_PROGRAM)
    program = compiled(installed, tmp_path / "host.c", tmp_path)
    done = away(program, toy_model, env={"LOCPATH": str(tmp_path)})
    own, rendered, generated = done.stdout.split()
    assert (own, rendered) == ("0,5", "0.25")
    assert 1.25 <= float(generated) <= 1.5


def test_the_header_and_both_libraries_match_the_baseline(installed):
    baseline = (ROOT / "tests/api/abi.txt").read_text()
    header = installed / "include/keel.h"
    assert run(sys.executable, ROOT / "scripts/abi.py", header).stdout == baseline, (
        "keel.h differs from tests/api/abi.txt: scripts/abi.py says what may change"
    )
    functions = sorted(re.findall(r"^function (\w+)", baseline, re.MULTILINE))
    for library, table in (("libkeel.so", "-D"), ("libkeel.a", "-g")):
        names = run("nm", table, "--defined-only", installed / "lib" / library).stdout
        assert sorted(re.findall(r"^\w+ \w (.*)", names, re.MULTILINE)) == functions
    dynamic = run("readelf", "-d", installed / "lib/libkeel.so").stdout
    assert "soname: [libkeel.so.0]" in dynamic
    run("c++", "-fsyntax-only", "-x", "c++", "-Wall", "-pedantic", "-Werror", header)


def test_the_library_has_no_way_to_print_or_exit(installed):
    used = set(
        run("nm", "-Duj", "--without-symbol-versions", installed / "lib/libkeel.so").stdout.split()
    )
    assert "calloc" in used
    assert not used & {"stdout", "stderr", "printf", "puts", "perror", "abort", "exit"}


def test_the_package_depends_on_all_that_it_links(package, unpacked):
    depends = run("dpkg-deb", "-f", package, "Depends").stdout
    named = {item.split()[0] for item in depends.split(",")}
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", unpacked / "bin/keel").stdout)
    assert len(needed) > 5
    for library in needed:
        owners = run("dpkg", "-S", f"*/{library}").stdout
        assert named & set(re.findall(r"^[^:]+", owners, re.MULTILINE)), library
    assert "ca-certificates" in named


def test_the_manual_page_renders_with_every_command(installed):
    page = run("groff", "-man", "-ww", "-Tascii", "-P-cbou", installed / "share/man/man1/keel.1")
    assert page.stderr == ""
    for words in ("keel music", "-c, --ctx-size N", "expand \\n, \\r", "KEEL_CACHE"):
        assert words in page.stdout


def offers(installed, shell, line):
    words = line.split(" ")
    if shell == "bash":
        script = f"""source "$0"; COMP_WORDS=({shlex.join(words)}) COMP_CWORD={len(words) - 1}
            _keel keel '{words[-1]}' '{words[-2]}'; printf '%s\\n' "${{COMPREPLY[@]}}" """
        file = installed / "share/bash-completion/completions/keel"
    elif shell == "zsh":
        script = f"""words=({shlex.join(words)}) CURRENT={len(words)}; _files() {{ }}
            compadd() {{ shift; print -l -- ${{(M)@:#{words[-1]}*}} }}; () {{ source $1 }} $0"""
        file = installed / "share/zsh/site-functions/_keel"
    else:
        script = f"source $argv[1]; complete -C '{line}' | cut -f1"
        file = installed / "share/fish/vendor_completions.d/keel.fish"
    return sorted(run(shell, "-c", script, file).stdout.split())


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_completion(installed, shell):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    assert offers(installed, shell, "keel d") == ["devices", "doctor"]
    assert offers(installed, shell, "keel run --repeat") == ["--repeat-last-n", "--repeat-penalty"]
    assert offers(installed, shell, "keel serve -ctk f") == ["f16", "f32"]
    assert offers(installed, shell, "keel doctor --js") == ["--json"]


def test_uninstall_removes_every_file(tmp_path):
    staging = ["-C", ROOT, "PREFIX=/opt/keel", f"DESTDIR={tmp_path}/a b"]
    run("make", "install", *staging)
    assert (tmp_path / "a b/opt/keel/bin/keel").exists()
    run("make", "uninstall", *staging)
    assert [path for path in tmp_path.rglob("*") if not path.is_dir()] == []
