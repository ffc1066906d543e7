//! The style sheet, the script and the icon. They need no access.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Arc, LazyLock};

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::routing::get;

use crate::app::App;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/dq.css", "text/css; charset=utf-8", include_str!("../assets/dq.css")),
    ("/assets/dq.js", "text/javascript; charset=utf-8", include_str!("../assets/dq.js")),
    ("/assets/dq.svg", "image/svg+xml", include_str!("../assets/dq.svg")),
];

/// Pages put it in their links to the assets, so a browser may keep those for good.
pub(crate) static VERSION: LazyLock<u64> = LazyLock::new(|| {
    let mut hasher = DefaultHasher::new();
    ASSETS.hash(&mut hasher);
    hasher.finish()
});

pub(crate) fn routes() -> Router<Arc<App>> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router
            .route(path, get(([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=31536000, immutable")], text)))
    })
}
