#!/bin/sh
set -eu
cd "$(dirname "$0")/.."
sh scripts/dependencies.sh
plan=examples/quickstart/muster.yaml
# Run again, it puts the quickstart back to its first size. Run from another clone, it takes it over.
bin/muster apply --yes --take-over -f $plan --var size=2
address=$(bin/muster outputs -f $plan balancer addresses)
cat <<END

The quickstart is running: two web servers behind a load balancer.

  Try it      curl http://$address:8080/
  Look at it  bin/muster status --name quickstart
  Scale it    bin/muster apply --yes -f $plan --var size=5
  Destroy it  bin/muster destroy --yes --name quickstart
END
