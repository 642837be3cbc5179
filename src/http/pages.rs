//! The web console's files, which `build.rs` puts into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

/// xterm.js styles its rows inline. A style can fetch nothing from elsewhere, and no text can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/dist/", $name))
    };
}

const FILES: [(&str, &str, &[u8]); 4] = [
    ("/", "text/html; charset=utf-8", built!("index.html")),
    ("/console.js", "text/javascript; charset=utf-8", built!("console.js")),
    ("/console.css", "text/css; charset=utf-8", built!("console.css")),
    ("/icon.svg", "image/svg+xml", include_bytes!("../../console/icon.svg")),
];

pub fn is_page(path: &str) -> bool {
    FILES.iter().any(|(known, ..)| *known == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.into_iter().fold(Router::new(), |router, (path, kind, content)| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get((headers, content)))
    })
}
