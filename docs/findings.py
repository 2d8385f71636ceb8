"""Prints docs/findings.md from the registry: `python docs/findings.py > docs/findings.md`."""

from gputui.model.codes import CODES

print("""# Finding codes

`plan` and `doctor` give each finding one of these codes, which [stay stable](commands.md#what-stays-stable). The
finding itself has the evidence and the fix. `python docs/findings.py` writes this page.""")
for group, meanings in CODES.items():
    print(f"\n## {group}\n\n| Code | Meaning |\n|---|---|")
    for code, meaning in meanings.items():
        print(f"| `{code}` | {meaning} |")
