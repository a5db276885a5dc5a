"""The figures of a campaign."""

from collections import Counter, defaultdict


class Tally:
    def __init__(self):
        self.tried, self.hit, self.work, self.outcomes, self.reads = (Counter() for _ in range(5))
        # By store, what became of small pushes and named streams.
        self.traffic = defaultdict(Counter)

    def add(self, plan, hit):
        for cell in [(fault, store) for fault in (plan.fault, "All") for store in (plan.store, "All")]:
            self.tried[cell] += 1
            self.hit[cell] += hit
        self.work[plan.work] += hit

    def __str__(self):
        faults, stores = ([*sorted(set(names) - {"All"}), "All"] for names in zip(*self.tried or [("All", "All")]))
        lines = [["Fault (hit/tried)", *stores], ["---"] * (len(stores) + 1)]
        for fault in faults:
            cells = [(fault, store) for store in stores]
            lines.append([fault, *(f"{self.hit[cell]}/{self.tried[cell]}" * bool(self.tried[cell]) for cell in cells)])

        def listed(counts):
            return ", ".join(f"{name} {count}" for name, count in counts.most_common())

        table = "\n".join(f"| {' | '.join(line)} |" for line in lines)
        notes = {"Hits by work": self.work, "How they ended": self.outcomes, "Concurrent reads": self.reads}
        notes |= {f"Traffic in {store}": counts for store, counts in self.traffic.items()}
        return "\n".join([table, "", *(f"{title}: {listed(counts)}" for title, counts in notes.items() if counts)])
