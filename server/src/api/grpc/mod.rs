//! The gRPC transport. Inference calls are framed here, so that they share HTTP's limits and send tensors without
//! copying them. Everything else is tonic's.

mod exchange;
mod health;
mod messages;
mod pipeline;

use futures::StreamExt;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyStream, Full};
use tonic::service::Routes;
use tonic::{Code, Status};
use tower::ServiceExt;

pub use exchange::{Exchange, STREAM_WINDOW};
pub use messages::{MESSAGE_GROWTH, MessageWriter, decode};

use super::body::BodyReader;
use super::call::count_failure;
use super::reply::{Part, Reply};
use super::{Api, tensorflow, v2};
use crate::inference::{Error, ErrorKind};

const GRPC: HeaderValue = HeaderValue::from_static("application/grpc");

pub struct GrpcRoutes {
    api: &'static Api,
    control: Routes,
}

impl GrpcRoutes {
    pub fn new(api: &'static Api) -> Self {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(baton_proto::FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let control = Routes::new(v2::rpc::service(api))
            .add_service(health::service(api))
            .add_service(reflection().build_v1().expect("the descriptors are valid"))
            .add_service(reflection().build_v1alpha().expect("the descriptors are valid"));
        Self { api, control: control.prepare() }
    }

    pub async fn answer(&self, request: Request<BodyReader>) -> Response<Reply> {
        self.route(request).await.unwrap_or_else(error_response)
    }

    async fn route(&self, request: Request<BodyReader>) -> Result<Response<Reply>, Error> {
        let path = request.uri().path();
        let open = || path.starts_with("/grpc.health.v1.Health/") || v2::rpc::PROBES.contains(&path);
        self.api.authenticate(request.headers()).or_else(|error| if open() { Ok(()) } else { Err(error) })?;
        match path {
            v2::rpc::INFER => Exchange::new(self.api, request)?.unary(v2::rpc::infer).await,
            v2::rpc::STREAM_INFER => Ok(Exchange::new(self.api, request)?
                .stream(|call, message| Box::pin(v2::rpc::infer_in_stream(call, message)))),
            _ if path.contains("SharedMemory") => Err(v2::shared_memory_refusal()),
            _ => match tensorflow::rpc::handler(path) {
                Some(handler) => {
                    Box::pin(tensorflow::rpc::answer(Exchange::new(self.api, request)?, handler)).await
                }
                None => Box::pin(self.control(request)).await,
            },
        }
    }

    async fn control(&self, request: Request<BodyReader>) -> Result<Response<Reply>, Error> {
        let (head, mut body) = request.into_parts();
        let mut charge = self.api.scheduler().budget().request_charge();
        // Only reflection streams its requests. Reading the others here puts them under the read timeout.
        let body = if head.uri.path().starts_with("/grpc.reflection.") {
            tonic::body::Body::new(body.into_inner())
        } else {
            tonic::body::Body::new(Full::new(body.read_small(&mut charge).await?))
        };
        let Ok(response) = self.control.clone().oneshot(Request::from_parts(head, body)).await;
        Ok(response.map(|body| {
            if http_body::Body::is_end_stream(&body) {
                return Reply::default();
            }
            let parts = BodyStream::new(body).filter_map(async |frame| match frame.ok()?.into_data() {
                Ok(data) => Some(Part::Data([data].into())),
                Err(frame) => frame.into_trailers().ok().map(Part::Trailers),
            });
            Reply::stream(parts.boxed(), false)
        }))
    }
}

pub fn error_response(error: Error) -> Response<Reply> {
    let mut response = Status::from(error).into_http();
    response.headers_mut().insert(CONTENT_TYPE, GRPC);
    response.headers_mut().insert("grpc-accept-encoding", HeaderValue::from_static("identity,gzip,deflate"));
    response
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        count_failure(&error);
        let code = match error.kind {
            ErrorKind::Invalid => Code::InvalidArgument,
            ErrorKind::Unauthenticated => Code::Unauthenticated,
            ErrorKind::Forbidden => Code::PermissionDenied,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::TooLarge | ErrorKind::Overloaded => Code::ResourceExhausted,
            ErrorKind::UnknownEncoding => Code::Unimplemented,
            ErrorKind::Unavailable => Code::Unavailable,
            ErrorKind::SlowCaller | ErrorKind::DeadlineExceeded => Code::DeadlineExceeded,
            ErrorKind::Internal => Code::Internal,
        };
        Self::new(code, error.message)
    }
}
