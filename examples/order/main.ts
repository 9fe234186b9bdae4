// npx jiti examples/order/main.ts
import { randomBytes } from 'node:crypto';
import { DefaultLogger, Runtime } from '@temporalio/worker';
import { startServices } from 'perdure/embedded';
import { openShop } from './shop.js';

Runtime.install({ logger: new DefaultLogger('ERROR') });
const services = await startServices();
const shop = await openShop({ ...services, key: randomBytes(32) });
try {
  const order = await shop.place({ id: 'ORD-1001', total: 120 });
  console.log(await order.result());
} finally {
  await shop.close();
  await services.stop();
}
