"""Synthetic ultrasound examinations, a scanner that sends them, and an archive for results."""

import socket
import threading
from collections import defaultdict
from io import BytesIO

import numpy as np
import pydicom
from pydicom import Dataset, FileMetaDataset, uid
from pynetdicom import AE, evt

from fedward.demo import breast_images
from fedward.demo.breast_sites import HOSPITALS

LOOPBACK = "127.0.0.1"
RESULT_CLASSES = (
    uid.ComprehensiveSRStorage,
    uid.SecondaryCaptureImageStorage,
    uid.SegmentationStorage,
)


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def breast_scan(seed, label):
    return breast_images.picture(label, HOSPITALS["north"].scanner, np.random.default_rng(seed))


def image(exam, number=1, pixels=None, **elements):
    """Image `number` of the examination `exam`, whose patient is MRN-exam. It passes dciodvfy."""
    if pixels is None:
        pixels = breast_scan((exam, number), breast_images.CLASSES[exam % 3])
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    empty = ("PatientBirthDate", "ReferringPhysicianName", "PatientOrientation", "Laterality")
    dataset.update(dict.fromkeys((*empty, "Manufacturer", "ImageType")))
    dataset.update(
        {
            "SOPClassUID": uid.UltrasoundImageStorage,
            "StudyInstanceUID": study_uid(exam),
            "SeriesInstanceUID": f"{study_uid(exam)}.1",
            "SOPInstanceUID": f"{study_uid(exam)}.1.{number}",
            "PatientID": f"MRN-{exam}",
            "PatientName": f"Synthetic^{exam}",
            "PatientSex": "F",
            "AccessionNumber": f"A{exam}",
            "StudyID": "1",
            "StudyDate": "20270101",
            "StudyTime": "093000",
            "Modality": "US",
            "SeriesNumber": 1,
            "InstanceNumber": number,
        }
        | elements
    )
    colours = "RGB" if pixels.ndim == 3 else "MONOCHROME2"
    dataset.set_pixel_data(pixels, colours, 8, generate_instance_uid=False)
    return dataset


def study_uid(exam):
    return f"2.25.{10**30 + exam}"


def send(port, datasets, title="PACS", called="FEDWARD", tls=None):
    """The status of each, or None for one that got no answer."""
    entity = AE(title)
    for kind in {(each.SOPClassUID, each.file_meta.TransferSyntaxUID) for each in datasets}:
        entity.add_requested_context(*kind)
    association = entity.associate(LOOPBACK, port, ae_title=called, tls_args=tls)
    if association.is_established:
        association.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    statuses = []
    for each in datasets:
        try:
            statuses.append(association.send_c_store(each).get("Status"))
        except RuntimeError:  # The association is not established, or has ended.
            statuses.append(None)
    association.release()
    return statuses


class Archive:
    """Stands in for a PACS. It keeps every copy that it is sent, so that repeats can be seen."""

    def __init__(self, classes=RESULT_CLASSES, tls=None):
        self.port = free_port()
        self.status = 0
        self.copies = defaultdict(list)
        """By SOP instance UID."""
        self._lock = threading.Lock()
        self._tls = tls
        self._entity = AE("PACS")
        for kind in classes:
            self._entity.add_supported_context(kind)

    def __str__(self):
        return f"PACS@{LOOPBACK}:{self.port}"

    def start(self):
        handlers = [(evt.EVT_C_STORE, self._store)]
        address = (LOOPBACK, self.port)
        self._entity.start_server(address, False, self._tls, evt_handlers=handlers)
        return self

    def stop(self):
        self._entity.shutdown()

    def keep(self, instance, content):
        self.copies[instance].append(content)

    def stored(self, modality, exam=None):
        with self._lock:
            found = [pydicom.dcmread(BytesIO(copies[0])) for copies in self.copies.values()]
        return [
            each
            for each in found
            if each.Modality == modality and exam in (None, int(each.StudyInstanceUID[-9:]))
        ]

    def _store(self, event):
        if not self.status:
            with self._lock:
                self.keep(event.request.AffectedSOPInstanceUID, event.encoded_dataset())
        return self.status


def items_of(report):
    """Each content item of a structured report, as its concept's meaning and its value."""
    for item in report.get("ContentSequence", ()):
        name = item.ConceptNameCodeSequence[0].CodeMeaning
        match item.ValueType:
            case "TEXT":
                yield name, item.TextValue
            case "CODE":
                yield name, item.ConceptCodeSequence[0].CodeMeaning
            case "NUM":
                yield name, float(item.MeasuredValueSequence[0].NumericValue)
            case "IMAGE":
                yield name, item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        yield from items_of(item)


def values_of(report, name):
    return [value for meaning, value in items_of(report) if meaning == name]
