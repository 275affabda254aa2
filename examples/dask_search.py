"""Run a grid search on a Dask cluster.

Needs dask[distributed].
"""

import joblib
from distributed import Client, LocalCluster
from sklearn.datasets import load_diabetes
from sklearn.model_selection import GridSearchCV

import robustfast

if __name__ == "__main__":
    X, y = load_diabetes(return_X_y=True)
    param_grid = {"loss": ["huber", "bisquare", "cauchy"], "c": [1.5, 3, 6]}
    search = GridSearchCV(robustfast.MRegressor(), param_grid, scoring="neg_mean_absolute_error")
    local_scores = search.fit(X, y).cv_results_["mean_test_score"]

    with (
        LocalCluster(threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
        joblib.parallel_config("dask", n_jobs=-1),
    ):
        search.fit(X, y)
        client.run(robustfast.show_config)  # each worker reports one thread

    assert (search.cv_results_["mean_test_score"] == local_scores).all()
    print(f"The best parameters are {search.best_params_}, the same as without the cluster.")
