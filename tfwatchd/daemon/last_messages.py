"""Makes each job's last message. If an alert fires as the job ends, a person gets the two as one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfwatchd.core.accounts.account import Account, Outcome
from tfwatchd.core.incidents import WHERE, About, Alert
from tfwatchd.notify import notice
from tfwatchd.notify.notice import Notice
from tfwatchd.views import accounts

# A job that fails before it trains raises no alert, but the script that started it soon fails too.
HOLD_SECONDS = 30


class Ended(NamedTuple):
    account: Account
    detail: str  # what may be sent of its error and its log
    exec_receivers: tuple[str, ...] = ()
    earlier: tuple[Account, ...] = ()  # of the attempts before `exec` last restarted it
    restarts: int = 0


class Message(NamedTuple):
    notice: Notice
    alert: Notice | None  # that says it to a person


class LastMessages:
    def __init__(self, host: str, is_guest: bool) -> None:
        self._host = host
        self._hold_seconds = HOLD_SECONDS if is_guest else 0
        self._waiting: list[Ended] = []
        self._earlier: tuple[Account, ...] = ()
        self._restarts = 0

    def note_restart(self, earlier: Sequence[Account], restarts: int) -> None:
        self._earlier = tuple(earlier)
        self._restarts = restarts

    def add(self, ended: Ended) -> None:
        self._waiting.append(ended._replace(earlier=self._earlier, restarts=self._restarts))

    def take(self, opened: Sequence[Notice], actions: Mapping[str, str], wall_time: float) -> list[Message]:
        """`opened` are the alerts that have just fired, and `actions` what was done to each job, by its key."""
        messages = []
        for ended in list(self._waiting):
            account = ended.account
            alert = _alert_of(account, opened)
            if alert or account.outcome is not Outcome.DIED or wall_time >= account.seen + self._hold_seconds:
                self._waiting.remove(ended)
                messages.append(self._message(ended, alert, actions.get(account.job_key, "")))
        return messages

    def _message(self, ended: Ended, alert: Notice | None, action: str) -> Message:
        account = ended.account
        attempts = [*ended.earlier, account]
        summary = accounts.headline(attempts, f" on {self._host}", ended.restarts)
        figures = accounts.figures(attempts)
        advice = alert.advice if alert else accounts.advice(account)
        detail = ended.detail
        # A death's evidence is left out only if an exception says it all.
        if (
            alert
            and account.outcome is not Outcome.DIVERGED
            and (alert.labels["cause"] != "crashed" or WHERE not in detail)
        ):
            detail = f"Evidence: {alert.evidence}"
        text = "\n".join(filter(None, [summary, detail, figures, advice and f"Try: {advice}"]))
        message = notice.of_account(account, self._host, summary, f"{figures} {ended.detail}".strip(), advice)
        about = About(account.job_key, exec_receivers=ended.exec_receivers)
        message = replace(message, about=about, action=action, last_message=text)
        return Message(message, alert and replace(alert, last_message=text))


def _alert_of(account: Account, opened: Sequence[Notice]) -> Notice | None:
    """The failure of a command under `exec` or `wait` names no job."""
    own = {
        alert.labels["alertname"]: alert
        for alert in opened
        if alert.about.job_key == account.job_key or (alert.about.wrapper_key and not alert.about.job_key)
    }
    death = own.get(Alert.DIED)
    if death and (death.about.job_key or account.outcome is Outcome.DIED):
        return death
    return own.get(Alert.NOT_FINITE)
