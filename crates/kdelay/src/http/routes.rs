//! Maps paths to handlers.
//!
//! Invariant: all under `/api/v1` passes `authenticate` first, whether or not the route exists. The
//! role that it needs follows from its method, so no route can forget to ask.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::{BytesRejection, JsonRejection};
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::access::Caller;
use super::error::{ApiError, ApiResult, MAX_BODY_BYTES, NO_SUCH_ROUTE};
use super::params::{self, Pairs};
use super::peers::{self, PeerQuery};
use super::state::{AppState, Scope};
use super::wire::Advance;
use super::{
    advance, cancels, changes, connections, console, count, dead, listing, lookup, overrides,
    pauses, stats, trace,
};
use crate::config::Role;

type App = State<Arc<AppState>>;
type By = Extension<Caller>;
type Handler<In, Out> = fn(&Scope, In) -> ApiResult<Out>;

pub(crate) fn router(app: Arc<AppState>) -> Router {
    let mut api = Router::new();
    if app.settings.embedded {
        api = api.route("/advance", post(advance_clock));
    }
    let api = api
        .route("/openapi.json", file("application/json", include_str!("openapi.json")))
        .route(
            "/service",
            get(async |State(app): App, Extension(caller): By| {
                stats::service(&app, caller).map(Json)
            }),
        )
        .route("/stats", query(stats::stats))
        .route("/timeline", query(stats::timeline))
        .route("/messages", query(listing::list).merge(body(changes::schedule)))
        .route("/preview", body(changes::preview))
        .route("/lookup", query(lookup::look_up))
        .route("/count", query(count::count))
        .route("/trace", query(trace::trace))
        .route("/cancel", body(changes::cancel))
        .route("/cancel-matching", body(cancels::by_filter))
        .route("/cancel-progress", query(cancels::progress))
        .route("/reschedule", body(changes::reschedule))
        .route("/deliver-now", body(changes::deliver_now))
        .route("/pause", body(pauses::pause))
        .route("/resume", body(pauses::resume))
        .route("/limit", body(overrides::limit))
        .route("/redirect", body(overrides::redirect))
        .route("/dead-letters", query(dead::list))
        .route("/dead-letters/counts", query(dead::counts))
        .route("/dead-letters/resend", body(dead::resend))
        .route("/dead-letters/discard", body(dead::discard))
        .method_not_allowed_fallback(async || {
            ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "see /api/v1/openapi.json for the method")
        })
        .fallback(not_found)
        .layer(from_fn_with_state(app.clone(), authenticate));

    (console::FILES.iter())
        .fold(Router::new(), |all, &(path, content_type, content)| {
            all.route(path, file(content_type, content))
        })
        .route("/healthz", get(async |State(app): App| probe(app.liveness(), "ok\n")))
        .route("/readyz", get(async |State(app): App| probe(app.readiness(), "ready\n")))
        .route("/metrics", get(metrics))
        .nest("/api/v1", api)
        .merge(peer::<stats::PeerStatus>())
        .merge(peer::<kdelay_engine::CountQuery>())
        .merge(peer::<kdelay_engine::ListQuery>())
        .merge(peer::<listing::PeerPage>())
        .merge(peer::<kdelay_engine::MatchQuery>())
        .merge(peer::<cancels::PeerProgress>())
        .merge(peer::<lookup::PeerFind>())
        .merge(peer::<changes::PeerApply>())
        .fallback(not_found)
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(map_response(add_security_headers))
        .with_state(app)
}

async fn advance_clock(
    State(app): App,
    Extension(caller): By,
    input: Result<Json<Advance>, JsonRejection>,
) -> ApiResult<Response> {
    let Json(input) = input?;
    tracing::info!(by = caller.name.as_deref(), "asked to advance the clock");
    blocking(app.user_calls.clone(), move || advance::advance(&app, input)).await
}

async fn authenticate(State(app): App, mut request: Request, next: Next) -> ApiResult<Response> {
    let role = if request.method().is_safe() { Role::Read } else { Role::Write };
    let caller = app.access.admit_user(request.headers())?.require(role)?;
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

async fn add_security_headers(mut response: Response) -> Response {
    const HEADERS: [(HeaderName, &str); 4] = [
        (header::CONTENT_SECURITY_POLICY, console::POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(HEADERS.map(|(name, it)| (name, HeaderValue::from_static(it))));
    response
}

async fn not_found() -> ApiError {
    ApiError::new(StatusCode::NOT_FOUND, NO_SUCH_ROUTE)
}

fn probe(result: Result<(), String>, if_ok: &str) -> (StatusCode, String) {
    match result {
        Ok(()) => (StatusCode::OK, if_ok.to_owned()),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, why + "\n"),
    }
}

async fn metrics(State(app): App) -> ApiResult<Response> {
    let content_type = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    blocking(app.scrapes.clone(), move || Ok((content_type, app.metrics.render()))).await
}

fn file(content_type: &'static str, content: &'static str) -> MethodRouter<Arc<AppState>> {
    get(move || async move { ([(header::CONTENT_TYPE, content_type)], content) })
}

/// A GET route, whose parameters are `intake` and the fields of `In`.
fn query<In, Out>(handler: Handler<In, Out>) -> MethodRouter<Arc<AppState>>
where
    In: DeserializeOwned + Send + 'static,
    Out: Serialize + 'static,
{
    get(move |State(app): App, uri: Uri| async move {
        let (intake, input) = parameters(&uri)?;
        let permits = app.user_calls.clone();
        blocking(permits, move || handler(&app.scope(intake.as_deref())?, input).map(Json)).await
    })
}

/// A POST route, whose body is `In`.
fn body<In, Out>(handler: Handler<In, Out>) -> MethodRouter<Arc<AppState>>
where
    In: DeserializeOwned + Send + 'static,
    Out: IntoResponse + 'static,
{
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct NoMore {}

    post(
        move |State(app): App,
              Extension(caller): By,
              uri: Uri,
              input: Result<Json<In>, JsonRejection>| async move {
            let ((intake, NoMore {}), Json(input)) = (parameters(&uri)?, input?);
            let permits = app.user_calls.clone();
            blocking(permits, move || {
                handler(&Scope { by: caller.name, ..app.scope(intake.as_deref())? }, input)
            })
            .await
        },
    )
}

fn peer<Q: PeerQuery + 'static>() -> Router<Arc<AppState>> {
    let answer =
        async |State(app): App, headers: HeaderMap, body: Result<Bytes, BytesRejection>| {
            let body = body?;
            // Before a permit is taken, so that unauthenticated callers cannot use them up.
            app.access.admit_peer(&headers, &body)?.require(Q::ROLE)?;
            blocking(app.peer_calls.clone(), move || peers::serve::<Q>(&app, &body).map(Json)).await
        };
    Router::new().route(Q::PATH, post(answer))
}

fn parameters<T: DeserializeOwned>(uri: &Uri) -> ApiResult<(Option<String>, T)> {
    let mut pairs: Pairs = params::from_uri(uri)?;
    let intake = pairs.extract_if(.., |(name, _)| name == "intake").last().map(|(_, topic)| topic);
    Ok((intake, params::from_pairs(&pairs)?))
}

async fn blocking<T: IntoResponse>(
    permits: Arc<Semaphore>,
    work: impl FnOnce() -> ApiResult<T> + Send + 'static,
) -> ApiResult<Response> {
    let permit = permits
        .try_acquire_owned()
        .map_err(|_| ApiError::unavailable("too many calls are in progress; try again"))?;
    let work = move || {
        let _permit = permit;
        work().map(T::into_response)
    };
    connections::working(tokio::task::spawn_blocking(work)).await.map_err(ApiError::unavailable)?
}
