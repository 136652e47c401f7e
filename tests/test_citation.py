from pathlib import Path

import yaml

import ibrun


def test_the_citation_names_this_version():
    citation = yaml.safe_load((Path(__file__).parents[1] / "CITATION.cff").read_bytes())
    assert (citation["title"], citation["version"]) == ("ibrun", ibrun.__version__)
