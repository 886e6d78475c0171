#include "routes/worker_routes.h"

namespace reprise {

void add_worker_routes(HttpServer& server, LocalModel& local, bool public_load) {
  const auto add = [&](const char* path, HttpServer::Handler handler) {
    server.route("GET", path, std::move(handler), public_load);
  };
  add("/metrics", [&local](const HttpRequest& http) {
    std::string text = load_metrics(local.name, local.runtime.load(), local.runtime.tiers(),
                                    local.runtime.geometry().page);
    if (!http.is_stranger)
      text += local.observer.journal().metrics().text(http.is_admin ? std::nullopt
                                                                    : std::optional(http.tenant));
    return HttpResponse::text(std::move(text), kMetricsType);
  });
  // The others are SGLang's. Given a `model_path`, its router would download a tokenizer.
  add("/get_load", [&local](const HttpRequest&) {
    const Runtime::Load load = local.runtime.load();
    return HttpResponse{Json::array({{{"num_reqs", load.running + load.waiting},
                                      {"num_waiting_reqs", load.waiting},
                                      {"num_tokens", load.tokens}}})};
  });
  for (const char* path : {"/server_info", "/get_server_info", "/model_info", "/get_model_info"}) {
    add(path, [&local](const HttpRequest&) {
      return HttpResponse{{{"served_model_name", local.name},
                           {"context_length", local.runtime.context()},
                           {"is_generation", true}}};
    });
  }
}

}  // namespace reprise
