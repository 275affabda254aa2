import numpy as np


def apply_hampel_filter(y, half_window, n_sigma=3.0):
    """Return the filtered values and the outliers of one finite or NaN series, window by window."""
    filtered, outliers = np.array(y, float), np.zeros(len(y), bool)
    for i in np.flatnonzero(~np.isnan(y)):
        window = np.array(y[max(0, i - half_window) : i + half_window + 1], float)
        window = window[~np.isnan(window)]
        median = np.median(window)
        if abs(y[i] - median) > n_sigma * 1.4826 * np.median(abs(window - median)):
            filtered[i], outliers[i] = median, True
    return filtered, outliers
