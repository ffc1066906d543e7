//! For the examples that speak HTTP. It is not in the library, so that the quick start builds without axum.

use tokio::net::TcpListener;

/// Serves `app` in the background on a free loopback port, and returns its URL.
pub(crate) async fn serve(app: axum::Router) -> anyhow::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
