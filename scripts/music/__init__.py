"""Tiny random music models, and what the references compute from them.

scripts/music_fixtures.py finds two kinds of module here:

    SYSTEM_fixture.py    write(folder) writes the system's files. It needs numpy and gguf alone.
    NAME_reference.py    outputs() runs diffusers or transformers on the same parameters, and
                         returns arrays by name, which are kept in tests/music/references/NAME.npz.
"""
