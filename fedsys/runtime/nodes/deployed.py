"""Real nodes, which come and go, and may never answer."""

import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial

from flwr.app import Message, MessageType

from fedsys.data.readers.sheet import Columns
from fedsys.errors import RunError
from fedsys.evaluation.metrics import score_own_models
from fedsys.evaluation.view import View
from fedsys.experiment.fleet import Fleet
from fedsys.experiment.schema import Experiment
from fedsys.flower.messages import CONFIG, ROUND, read_reply
from fedsys.models import Task
from fedsys.privacy.protocol import Peers
from fedsys.privacy.secure_sum import Summands, sum_securely
from fedsys.runs.devices import Attendance
from fedsys.runs.folder import RunFolder
from fedsys.runtime.joining import Known, join, split
from fedsys.runtime.messages import Member, ask_nodes, failure, train_messages
from fedsys.runtime.nodes import secure, waiting
from fedsys.runtime.nodes.device_scores import OWN, pool_scores, read_tallies
from fedsys.runtime.nodes.discovery import Discovery
from fedsys.runtime.nodes.frozen import ask_with
from fedsys.runtime.nodes.shared_sums import compare_samples, count_scaled
from fedsys.runtime.nodes.waiting import Sent, Waiting, collect, list_titles, run_aside, send
from fedsys.system.terminal import log
from fedsys.training.hooks import Job
from fedsys.updates.replies import Reply

QUORUM = 0.5
"""Without deploy.min_replies: the share of a run's devices, and of those asked, that will do."""
MISSES = 2
"""A device that has let so many rounds in a row time out is a straggler."""
SCORING_ATTEMPTS = 3


class DeployedFleet(Fleet):
    """Up to `capacity` clients. A device keeps its number, by its name, if it comes back.

    A straggler is still asked to train, one message at a time, but no round waits for it.
    """

    folder: RunFolder
    """Where it notes who has answered. Set it before the first round."""

    simulates = False

    def __init__(
        self,
        discovery: Discovery,
        experiment: Experiment,
        task: Task,
        named: bool,
        start_with: int = 0,
        columns: Columns = (),
        peers: Peers | None = None,
    ) -> None:
        super().__init__(volumes={})
        self.grid = discovery.grid
        self.clients: dict[int, int] = {}
        """The client number of each node that can be asked now."""
        self.discovery = discovery
        self.settings = discovery.settings
        self.capacity = experiment.partition.clients
        self.expected = min(start_with or self.capacity, self.capacity)
        self.task = task
        self.columns = columns
        self.scaled = count_scaled(experiment, task)
        self.named = named
        self.is_private = experiment.is_private
        self.peers = peers
        present = len(discovery.present())
        self.why_single = secure.explain_single_updates(experiment, peers, present)
        """Why the server sees single updates, if it does."""
        self.sums_securely = not self.why_single
        for_rule = min(experiment.aggregator.fewest_replies(), self.capacity)
        self.fewest = 2 if self.sums_securely else for_rule
        self.numbers: dict[str, int] = {}
        self._refused: dict[int, str] = {}
        self._misses: Counter[int] = Counter()
        self._awaited: dict[int, Future[dict[int, Message]]] = {}
        """The reply of each straggler that has a message."""
        self._racing: dict[Future[dict[int, Message]], Job] = {}

    def gather(self) -> list[int]:
        """The devices that can be asked, as soon as there are enough of them."""
        pause = Waiting(waiting.POLL_SECONDS)
        while True:
            self.refresh()
            self._hear_stragglers()
            free = {n: client for n, client in self.clients.items() if n not in self._awaited}
            needed = self.needed(self._enrolled())
            if len(free) >= needed:
                return list(free.values())
            cause = "privacy.secure_sum" if self.sums_securely else "aggregator.name"
            is_fewest = needed == self.fewest > (self.settings.min_replies or 1)
            setting = cause if is_fewest else "deploy.min_replies"
            known = {*self.numbers, *self.discovery.titles.values(), *self.discovery.names.values()}
            away = list_titles(known - set(map(self.title, free)))
            pause.sleep(f"{needed} nodes to be there ({setting}). Away: {away}")

    def _enrolled(self) -> int:
        """The devices that have joined, or on a provisioned server those that the run is for."""
        if not self.discovery.roster:
            return len(self.numbers)
        names = set(self.discovery.names.values())
        return max(len(names & self.numbers.keys()), min(len(names), self.expected))

    def needed(self, devices: int) -> int:
        return max(self.settings.min_replies or math.ceil(QUORUM * devices), self.fewest)

    def refresh(self) -> None:
        self.discovery.poll()
        present = self.discovery.present()
        for node in self.clients.keys() - present.keys():
            log.warning("%s has gone offline.", self.title(node))
            del self.clients[node]
        for node in sorted(present.keys() - self.clients.keys(), key=self.title):
            self.admit(node, present[node])

    def deliver_jobs(self, cohorts: list[list[Job]]) -> Iterator[tuple[int, Reply]]:
        if not cohorts:
            return
        jobs = [job for (job,) in cohorts]
        self._begin_attendance(jobs)
        replies = dict(self._ask_each(jobs))
        self._note_attendance(jobs, replies)
        yield from ((client, replies.pop(client)) for client in [*replies])

    def race(self, jobs: list[Job]) -> Iterator[tuple[int, Reply] | None]:
        self._begin_attendance(jobs)
        nodes = {client: node for node, client in self.clients.items()}
        for job, message in zip(jobs, train_messages(jobs, nodes, self.run), strict=True):
            self._racing[run_aside(partial(ask_with, self.sharing, self.ask, [message]))] = job
        while self._racing:
            done = wait(self._racing, waiting.POLL_SECONDS, FIRST_COMPLETED).done
            if not done:
                yield None
            for future in [future for future in self._racing if future in done]:  # oldest first
                job, (answer,) = self._racing.pop(future), future.result().values()
                reply = read_reply(answer)
                self._note_attendance([job], {job.client: reply})
                yield job.client, reply

    def _begin_attendance(self, jobs: list[Job]) -> None:
        if jobs:
            attendance = Attendance.load(self.folder.path)
            attendance.begin(jobs[0].round)
            attendance.save(self.folder.path)

    def _note_attendance(self, jobs: list[Job], replies: dict[int, Reply]) -> None:
        attendance = Attendance.load(self.folder.path)
        titles = {client: title for title, client in self.numbers.items()}
        for job in jobs:
            attendee = attendance.of(titles[job.client], job.client)
            attendee.asked = job.round
            if not replies[job.client].problem:
                attendee.answered = job.round
        attendance.save(self.folder.path)

    def _ask_each(self, jobs: list[Job]) -> Iterator[tuple[int, Reply]]:
        """A device answers for itself alone."""
        nodes = {client: node for node, client in self.clients.items()}
        longest_first = sorted(jobs, key=lambda job: -self.volumes[job.client])
        messages = list(train_messages(longest_first, nodes, self.run))
        if self.terms:
            for message in messages:
                message.content.config_records[CONFIG][secure.BY_EXAMPLES] = self.terms.by_examples
        answers = ask_with(self.sharing, self.deliver, messages)
        jobs = sorted(jobs, key=lambda job: job.client)
        replies = (read_reply(answers.pop(nodes[job.client]), job.uncompressed) for job in jobs)
        clients = [job.client for job in jobs]
        if not self.terms:
            return zip(clients, replies, strict=True)
        by_name = {self.title(nodes[client]): nodes[client] for client in clients}
        exchange = partial(secure.exchange, self.ask, by_name, self.run)
        summands = Summands(jobs[0], self.sharing, self.terms)
        summed = sum_securely(summands, dict(zip(by_name, replies, strict=True)), exchange)
        return zip(clients, summed, strict=True)

    def score(self, experiment: Experiment, folder: RunFolder, view: View) -> None:
        """A threshold may follow from validation scores, so those need a quorum too."""
        assert view.context
        model = view.context.layout.state
        of_global = experiment.has_global_model and not view.dataset.test
        orders = {ROUND: view.context.round, "global": of_global}
        for _ in range(SCORING_ATTEMPTS):
            messages = ask_nodes(self.punctual(), MessageType.EVALUATE, self.run, model, **orders)
            answers = ask_with(self.sharing, self.ask, messages)
            scored = sum(not answer.has_error() for answer in answers.values())
            if scored >= self.needed(len(messages)) or not experiment.data.validation:
                sent = {self.clients[node]: answer for node, answer in answers.items()}
                reading = view.objective, self.task.classes
                if of_global:
                    view.metrics |= pool_scores(sent, *reading, experiment.eval.false_alarms)
                if experiment.scores_clients:
                    honest = {c: m for c, m in sent.items() if c not in experiment.list_attackers()}
                    view.metrics |= score_own_models(
                        view.objective, read_tallies(OWN, honest, *reading)
                    )
                return
            self.gather()
        raise RunError(
            f"Only {scored} device(s) sent scores, in the last of {SCORING_ATTEMPTS} attempts. "
            "If they are slow, raise deploy.timeout. Then resume the run."
        )

    def punctual(self) -> list[int]:
        return [node for node in self.clients if self._misses[node] < MISSES]

    def admit(self, node: int, member: Member) -> None:
        next_number = len(self.numbers) if member.name else member.partition or 0
        number = self.numbers.get(member.title, next_number)
        if objection := self.objection(member, number):
            if self._refused.get(node) != objection:
                self.discovery.warn(node, "admission", f"cannot take part: {objection}")
            self._refused[node] = objection
            is_unlike = member.task != self.task or self._compare_samples(member)
            if is_unlike or not member.examples:  # which its owner may mend
                del self.discovery.members[node]
            return
        if self._refused.pop(node, None):
            self.discovery.warn(node, "admission", None)
        self.numbers[member.title] = self.clients[node] = number
        self.volumes[number] = member.examples
        held = f" It holds {member.examples} images." * (not self.is_private)
        log.info("%s is client %d.%s", member.title, number, held)

    def objection(self, member: Member, number: int) -> str | None:
        if bool(member.name) != self.named:
            return "a run has either named devices or numbered partitions, not both."
        if number >= self.capacity or (not self.named and member.partitions != self.capacity):
            return f"the run has {self.capacity} clients (partition.clients, or num-partitions)."
        if number in self.clients.values():
            return "another node that is online has that name."
        if self.sums_securely and self.peers and member.name not in self.peers:
            return (
                "the others do not know its key, as it was added after the run was signed. Stop "
                "the run, and start it again with resume=true."
            )
        if unlike := self._compare_samples(member):
            return unlike
        if member.task != self.task:
            return f"its data is for {member.task}, and the run is for {self.task}."
        return None if member.examples else "it has no training images."

    def _compare_samples(self, member: Member) -> str | None:
        return compare_samples(member, self.columns, self.scaled * (member.task == self.task))

    def title(self, node: int) -> str:
        return self.discovery.titles[node]

    def ask(self, messages: list[Message]) -> dict[int, Message]:
        """Each node's reply: an error, where none came in time."""
        replies = collect(self.grid, self._send(messages), self.settings.timeout, self.title)
        return {m.metadata.dst_node_id: self._answer(m, replies) for m in messages}

    def deliver(self, messages: list[Message]) -> dict[int, Message]:
        """As `ask`, for a round. It waits for stragglers only if it has too few replies without."""
        timeout = self.settings.timeout
        sent = self._send(messages)
        slow = {id_: node for id_, node in sent.items() if self._misses[node] >= MISSES}
        aside = {
            n: run_aside(partial(collect, self.grid, {i: n}, timeout)) for i, n in slow.items()
        }
        rest = {id_: node for id_, node in sent.items() if id_ not in slow}
        replies = collect(self.grid, rest, timeout, self.title)
        for node in rest.values():
            self._count(node, replies.get(node))

        enough = sum(not r.has_error() for r in replies.values()) >= self.needed(len(messages))
        for future in wait(aside.values(), 2 * waiting.POLL_SECONDS if enough else None).done:
            replies |= future.result()
        self._awaited |= aside
        self._hear_stragglers()
        return {m.metadata.dst_node_id: self._answer(m, replies) for m in messages}

    def _hear_stragglers(self) -> None:
        for node in [node for node, future in self._awaited.items() if future.done()]:
            self._count(node, self._awaited.pop(node).result().get(node))

    def _count(self, node: int, reply: Message | None) -> None:
        if reply is None:
            self._misses[node] += 1
            if self._misses[node] == MISSES:
                text = f"has missed {MISSES} rounds in a row. None waits for it until it answers."
                self.discovery.warn(node, "pace", text)
        elif not reply.has_error() and self._misses.pop(node, 0) >= MISSES:
            log.info("%s answers again.", self.title(node))
            self.discovery.warn(node, "pace", None)

    def _send(self, messages: list[Message]) -> Sent:
        known: Known = {}
        contents = [message.content for message in messages]  # `known` goes by their addresses
        for message, content in zip(messages, contents, strict=True):
            message.content = join(content, known)
        return send(self.grid, messages, self.settings.timeout)

    def _answer(self, to: Message, replies: dict[int, Message]) -> Message:
        """In the node's name: an error may come from the SuperLink, in its own."""
        node = to.metadata.dst_node_id
        if node not in replies:
            silence = f"no reply within deploy.timeout, {self.settings.timeout:g} s"
            return failure("no reply so far" if node in self._awaited else silence, to=to)
        if replies[node].has_error():
            return Message(replies[node].error, reply_to=to)
        try:
            return Message(split(replies[node].content), reply_to=to)
        except ValueError as reason:
            return failure(str(reason), to=to)
