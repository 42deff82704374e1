"""Dense optical flow by OpenCV's DIS (Kroeger et al., 2016), and the part of it that a moving camera explains."""

import numpy as np
import torch
from torch import Tensor

GRID = 32
# DIS stops at this level of its pyramid, which has half the frame's size.
FINEST_SCALE = 1
FITS = 3
# Flow that lies within this many pixels of the fit counts fully in the next one.
INLIER_PIXELS = 0.05


def optical_flow(earlier: np.ndarray, later: np.ndarray) -> Tensor:
    """Two lots of (T, H, W) grey frames to (T, 2, GRID, GRID): how many pixels each place moves right and down."""
    flow = np.zeros((len(earlier), GRID, GRID, 2), np.float32)
    if changed := np.flatnonzero((earlier != later).any((1, 2))).tolist():
        import cv2

        search = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
        search.setFinestScale(FINEST_SCALE)
        for step in changed:
            dense = search.calc(earlier[step], later[step], None)  # type: ignore[call-overload]
            flow[step] = cv2.resize(dense, (GRID, GRID), interpolation=cv2.INTER_AREA)
    return torch.from_numpy(flow).nan_to_num(0, 0, 0).permute(0, 3, 1, 2).contiguous()


def camera_shift(flow: Tensor) -> Tensor:
    """(T, 2, 1, 1) the median of each step's flow."""
    return flow.flatten(2).median(2).values[..., None, None]


def without_camera(flow: Tensor) -> Tensor:
    """The flow less each step's pan, zoom and roll: an affine map, fitted so that a moving subject barely counts."""
    side = torch.linspace(-0.5, 0.5, GRID)
    places = torch.cat([torch.ones(GRID**2, 1), torch.cartesian_prod(side, side)], 1)
    vectors, rest = flow.flatten(2).mT, (flow - camera_shift(flow)).flatten(2).mT
    for _ in range(FITS):
        weighted = (places / (rest.norm(dim=2, keepdim=True) + INLIER_PIXELS)).mT
        rest = vectors - places @ torch.linalg.solve(weighted @ places, weighted @ vectors)
    return rest.mT.reshape(flow.shape)
