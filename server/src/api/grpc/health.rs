//! The standard gRPC health service. It is serving exactly when the server is ready.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::api::Api;

const WATCH_PERIOD: Duration = Duration::from_millis(200);

pub fn service(api: &'static Api) -> HealthServer<impl Health> {
    HealthServer::new(Readiness(api))
}

#[derive(Clone, Copy)]
struct Readiness(&'static Api);

impl Readiness {
    fn status(self, service: &str) -> ServingStatus {
        let known = service.is_empty()
            || ["inference.", "tensorflow.serving."].iter().any(|package| service.starts_with(package));
        match (known, self.0.is_ready()) {
            (false, _) => ServingStatus::ServiceUnknown,
            (true, true) => ServingStatus::Serving,
            (true, false) => ServingStatus::NotServing,
        }
    }
}

#[tonic::async_trait]
impl Health for Readiness {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self.status(&request.get_ref().service) {
            ServingStatus::ServiceUnknown => Err(Status::not_found("unknown service")),
            status => Ok(Response::new(HealthCheckResponse { status: status.into() })),
        }
    }

    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let readiness = *self;
        let changes =
            stream::unfold((request.into_inner().service, None), move |(service, last)| async move {
                while last == Some(readiness.status(&service)) {
                    readiness.0.stopping.run_until_cancelled(tokio::time::sleep(WATCH_PERIOD)).await?;
                }
                let status = readiness.status(&service);
                Some((Ok(HealthCheckResponse { status: status.into() }), (service, Some(status))))
            });
        Ok(Response::new(changes.boxed()))
    }
}
