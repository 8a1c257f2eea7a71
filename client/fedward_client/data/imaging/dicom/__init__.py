"""Reads DICOM images, loops and segmentations."""

from fedward_client.data.imaging.dicom.file import Dicom

__all__ = ["Dicom"]
