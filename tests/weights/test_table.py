import subprocess
import sys
from pathlib import Path

from comfyui_steerx.reconstruction.weights import table

MANUAL = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")


def test_the_manual_has_the_same_table():
    section = MANUAL.partition("## Weights")[2].partition("\n## ")[0]
    rows = [line for line in section.splitlines() if line.startswith("| [")]
    assert rows == [
        f"| [{entry.title}]({entry.url}) | {', '.join(f'`{name}`' for name in (entry.name, *entry.other_names))} "
        f"| {entry.size} | {entry.licence} | {'yes' if entry.commercial else '**no**'} |"
        for entry in table.TABLE
    ]


def test_tooltips_state_the_licence_and_warn_of_the_non_commercial_ones():
    assert all(entry.licence in entry.terms for entry in table.TABLE)
    warned = {entry for entry in table.TABLE if "non-commercial" in entry.terms}
    assert warned == {entry for entry in table.TABLE if "-NC" in entry.licence}
    assert warned == {table.MVDUST3R_S1, table.MVDUST3R_S2, table.MONST3R}


def test_the_table_needs_only_the_standard_library():
    subprocess.run([sys.executable, "-I", "-S", table.__file__], check=True)
