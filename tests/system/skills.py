"""Skills on disk, and the fields that make a model with random weights ask for something."""

from harness import TINY_END
from workloads import prose

# A forced call's string becomes one of these, and the reply after it is empty.
Z_WORDS = ["z" * length for length in range(1, 70)]
SPELLS_Z = {
    "temperature": 0,
    "frequency_penalty": 2,
    "logit_bias": {ord("z"): 80, ord('"'): 80, ord("}"): 20, TINY_END: 100},
}


def skill_body(name):
    return f"Rules of {name}: {prose(150, name)}"


def write_skill(folder, name, body=None):
    (folder / name).mkdir(parents=True, exist_ok=True)
    text = f"---\nname: {name}\ndescription: Handles {name}.\n---\n{body or skill_body(name)}\n"
    (folder / name / "SKILL.md").write_text(text)
    return folder / name


def extra(**fields):
    return {"extra_body": {"reprise": fields}}
