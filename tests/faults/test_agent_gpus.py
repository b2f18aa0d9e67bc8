"""The agent holds only a job's own cards, and none when the site's epilog runs."""

import json
import os
import signal
import subprocess

import pytest

import stand_in
from site_install import processes_naming
from support import python, wait_for

OPENING = """import json, os, sys
from slurm_profile.collectors.gpu.nvidia.devices import find_cards
from slurm_profile.slurm.gres import Grant
grant = Grant(json.loads(sys.argv[1]), 1, False, json.loads(sys.argv[2]), from_outside=True)
cards = find_cards({}, grant, sys.argv[3])
print(json.dumps([card.describe(0).uuid for card in cards.held]), flush=True)
input()"""


@pytest.fixture
def node(home, driver):
    return stand_in.Node(home / "gpus", driver)


def opened(node, ids, minors, proc):
    """The UUIDs that the agent's helper would follow, and the cards that it then has open."""
    command = [*python(OPENING), json.dumps(ids), json.dumps(minors), proc]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | node.env, **pipes) as helper:
        found = json.loads(helper.stdout.readline()), node.open_cards()
        helper.communicate("\n")
    return found


@pytest.mark.parametrize(("minors", "card"), [(None, 1), ([0, 1, 2, 3], 2)])
def test_no_other_card_is_opened_even_for_a_moment(node, home, minors, card):
    for other in {0, 1, 2, 3} - {card}:
        node.fault(other, "all", "crash")
    assert opened(node, [1], minors, node.list_in_proc(home)) == ([stand_in.uuid(card)], [card])


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(
    ("index", "uuid", "card"), [(1, stand_in.slice_uuid(0, 1), 0), (3, stand_in.uuid(2), 2)]
)
def test_cards_whose_slices_had_to_be_counted_are_closed(node, home, is_listed, index, uuid, card):
    node.slice(0, 0, 1)
    proc = node.list_in_proc(home) if is_listed else home
    assert opened(node, [index], None, proc) == ([uuid], [card])


@pytest.mark.parametrize("stuck", [None, "the agent", "its helper"])
def test_a_jobs_card_is_free_when_its_epilog_goes_on(agent, node, stuck):
    agent.start(os.environ | node.env)
    agent.begin("1", SLURM_JOB_GPUS="1")
    wait_for(lambda: node.open_cards() == [2] and (node.folder / "2/readings").exists())
    agent.begin("2", SLURM_JOB_GPUS="3")
    wait_for(lambda: node.open_cards() == [0, 2] and (node.folder / "0/readings").exists())
    helper = int(next(agent.node.glob("gpus/1.*")).read_text())
    assert helper in processes_naming("slurm_profile.collectors.gpu")
    if stuck:
        os.kill(agent.process.pid if stuck == "the agent" else helper, signal.SIGSTOP)
    agent.end("1")
    assert node.open_cards() == [0]
    os.kill(agent.process.pid, signal.SIGCONT)
    assert [gpu.uuid for gpu in agent.completed("1").gpus] == [stand_in.uuid(2)]
