"""Replicas with a bug planted in front of them."""

from dataclasses import replace

from .doors import Door
from .traffic_model import Outcome


class LosesPushes(Door):
    def send(self, push):
        return (Outcome.COMMITTED, "") if push.kept and not push.key else super().send(push)


class DoublesPushes(Door):
    def send(self, push):
        if not push.key and not push.contested:
            super().send(push)
        return super().send(push)


class StoresWhatItRefuses(Door):
    def send(self, push):
        reply = super().send(push)
        return reply if push.key else (Outcome.REFUSED, "")


class StoresPartOfAPush(Door):
    def send(self, push):
        if push.key or push.rows != push.kept:
            return super().send(push)
        super().send(replace(push, rows=push.rows[1:]))
        return Outcome.UNKNOWN, ""


class LosesBatches(Door):
    def write(self, stream, position, rows):
        stream.write(position, [])


class DoublesBatches(Door):
    def write(self, stream, position, rows):
        super().write(stream, position, rows * 2)
