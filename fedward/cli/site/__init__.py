"""`fedward site`."""

from fedward.cli.site.consent import approve, recover, withdraw
from fedward.cli.site.enrolment import doctor, join, renew
from fedward.cli.site.operation import health, pause, policy, resume, run, status, use

HELP = "Join a federation, run the site, and decide what it takes part in."
SUBCOMMANDS = (
    join,
    doctor,
    run,
    status,
    health,
    approve,
    policy,
    use,
    pause,
    resume,
    withdraw,
    renew,
    recover,
)
