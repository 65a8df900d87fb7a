//! `hermes mcp serve`: an MCP server, for another agent on standard input and output.

mod board;
mod sessions;
mod tasks;
mod tool;

use std::process::ExitCode;

use anyhow::Context;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::agent::Start;
use crate::signals::Endings;
use crate::{files, text};
use tool::{Call, Offer};

const SOURCE: &str = "mcp";

struct Server {
    start: Start,
    offers: Vec<Offer>,
    calls: TaskTracker,
}

/// Until the client closes the input, or a signal comes.
pub async fn serve(start: Start) -> anyhow::Result<ExitCode> {
    let mut endings = Endings::listen()?;
    let (calls, closing) = (TaskTracker::new(), CancellationToken::new());
    let server = Server {
        offers: [tasks::offers(), sessions::offers(), board::offers(&start.config)].concat(),
        start: Start { source: SOURCE.to_owned(), is_attended: false, ..start },
        calls: calls.clone(),
    };
    let code = tokio::select! {
        ending = endings.next() => Ok(ending.into()),
        result = server.listen(closing.clone()) => result.map(|()| ExitCode::SUCCESS),
    };
    // Each turn stores what it had, and ends its processes.
    closing.cancel();
    calls.close();
    calls.wait().await;
    code
}

impl Server {
    async fn listen(self, closing: CancellationToken) -> anyhow::Result<()> {
        match self.serve_with_ct(rmcp::transport::stdio(), closing).await {
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            running => Ok(running.context("cannot serve the client")?.waiting().await.map(drop)?),
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        let folder = files::abbreviate(&self.start.project.folder);
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(
                env!("CARGO_PKG_NAME"),
                env!("CARGO_PKG_VERSION"),
            ))
            .with_instructions(format!(
                "Hermes is a coding agent that works in {folder}. Nobody attends its tasks, so \
                 whatever needs the user's approval is denied."
            ))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.offers.iter().map(|it| it.tool.clone()).collect()))
    }

    /// A tool's failure is a result, which the calling model can read and act on.
    async fn call_tool(
        &self,
        CallToolRequestParams { name, arguments, .. }: CallToolRequestParams,
        request: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let offer = self.offers.iter().find(|offer| offer.tool.name == name);
        let offer = offer
            .ok_or_else(|| ErrorData::invalid_params(format!("There is no tool {name}."), None))?;
        let call = Call { start: self.start.clone(), request };
        // As a task of its own, it can tidy up even if nobody waits for it any more.
        let result = self.calls.spawn((offer.run)(arguments.unwrap_or_default(), call)).await;
        let result = result.context("the tool crashed").flatten();
        let complain =
            |error| CallToolResult::error(vec![ContentBlock::text(text::explain(error))]);
        Ok(result.unwrap_or_else(complain).into())
    }
}
