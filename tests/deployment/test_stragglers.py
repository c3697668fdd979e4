from threading import Lock

from devices import Site


class Slow(Site):
    """The reply of c takes until the others have had so many more jobs."""

    def __init__(self, folder, jobs):
        super().__init__(folder)
        self.jobs, self.due, self.turn = jobs, {}, Lock()

    def count_jobs(self):
        return sum(kind == "train" and name != "c" for _, name, kind in self.sent)

    def deliver(self, message):
        with self.turn:  # these devices share a process
            id_ = super().deliver(message)
            if self.sent[-1][1:] == ("c", "train"):
                self.due[id_] = self.count_jobs() + self.jobs
            return id_

    def pull_messages(self, ids):
        return super().pull_messages(i for i in ids if self.due.get(i, 0) <= self.count_jobs())


def test_a_buffered_run_goes_on_while_a_device_works_and_uses_its_update_later(tmp_path):
    site = Slow(tmp_path, jobs=5).add("a", 5).add("b", 5).add("c", 5)
    words = "timing.name=buffered strategy.name=topk downlink.name=topk deploy.timeout=60"
    rows = site.run(f"{words} rounds=7 eval.every=7 data.path={next(tmp_path.glob('a-*/data'))}")
    assert all(sum(name.startswith("model_share") for name in row) == 2 for row in rows)
    with_slow = [row for row in rows if "model_share/2" in row]
    assert with_slow[0]["round"] >= 3
    assert with_slow[0]["model_share/2"] < 0.3
    assert sum(row["rejected"] for row in rows) == 0
    assert rows[-1]["bytes_down"] < rows[0]["bytes_down"]
