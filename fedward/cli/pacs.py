"""`fedward pacs`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

import fedward
from fedward.cli.console import Verbose, start_log, stop_on_signals
from fedward.cli.predict import ReleaseFolder
from fedward.cli.site.options import Home, MetricsFolder
from fedward_core.errors import InputError
from fedward_core.process import gc_frozen_imports


def pacs(
    release: ReleaseFolder,
    home: Home,
    listen: Annotated[str, typer.Option(metavar="HOST:PORT", help="Where to receive images.")],
    allow: Annotated[
        list[str],
        typer.Option(
            metavar="AET[@IP]", help="A permitted caller's AE title and address. Repeatable."
        ),
    ],
    send_to: Annotated[
        str, typer.Option(metavar="AET@HOST:PORT", help="The archive that stores the results.")
    ],
    title: Annotated[str, typer.Option(help="This service's own AE title.")] = "FEDWARD",
    quiet: Annotated[
        float,
        typer.Option(min=0, max=3600, help="Answer after this many seconds without a new image."),
    ] = 15,
    keep_days: Annotated[
        int, typer.Option(min=1, max=365, help="How long images and undelivered results are held.")
    ] = 30,
    max_object_mb: Annotated[
        int, typer.Option(min=1, max=4096, help="The largest object that is accepted.")
    ] = 1024,
    max_disk_gb: Annotated[
        float, typer.Option(min=0.001, help="The most disk that images and results may take.")
    ] = 50,
    max_associations: Annotated[
        int, typer.Option(min=1, max=100, help="How many callers may be connected at once.")
    ] = 8,
    tls_cert: Annotated[
        Path | None, typer.Option(help="This service's PEM certificate, for mutual TLS.")
    ] = None,
    tls_key: Annotated[Path | None, typer.Option(help="That certificate's private key.")] = None,
    tls_ca: Annotated[
        Path | None, typer.Option(help="The authority that signs the peers' certificates.")
    ] = None,
    metrics_dir: MetricsFolder = None,
    verbose: Verbose = False,
) -> None:
    """Receive examinations over DICOM, and send the model's answers to the PACS."""
    from fedward_client.home import SiteHome
    from fedward_client.pacs import settings as options
    from fedward_core.study.release import manifest_in

    tls = options.TlsFiles(tls_cert, tls_key, tls_ca) if tls_cert and tls_key and tls_ca else None
    if not tls and (tls_cert or tls_key or tls_ca):
        raise InputError("TLS is only partly set up.", "Give --tls-cert, --tls-key and --tls-ca.")
    site = SiteHome(home)
    settings = options.Settings(
        title=options.title_of(title, "--title"),
        listen=options.address_of(listen, "--listen"),
        callers=tuple(map(options.Caller.parse, allow)),
        destination=options.Destination.parse(send_to),
        tls=tls,
        quiet_seconds=quiet,
        keep_days=keep_days,
        max_object_bytes=max_object_mb * 2**20,
        max_spool_bytes=int(max_disk_gb * 2**30),
        max_associations=max_associations,
        metrics_folder=metrics_dir or site.metrics,
    )
    log = start_log("fedward_client")
    # Its errors come with tracebacks, and the service says in a line what each one means.
    logging.getLogger("pynetdicom").setLevel(logging.INFO if verbose else logging.CRITICAL)
    with gc_frozen_imports():
        model = fedward.load(release, home=home)
        from fedward_client.pacs.service import PacsService, prepare_process
    manifest = manifest_in(release)
    for reason in manifest.unfit_reasons:
        log.warning("The release is unfit, so no examination will be assessed. %s", reason)
    prepare_process()
    PacsService(site, model, manifest, settings, stop_on_signals()).run()
    log.info("Stopped. What was acknowledged is answered after the next start.")
