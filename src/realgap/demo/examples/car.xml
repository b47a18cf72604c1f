<mujoco model="car">
  <!-- A 2.6 kg, 1:10 car with Ackermann steering, and one motor that drives all four wheels. -->
  <compiler angle="radian"/>
  <option cone="elliptic"/>
  <default>
    <geom contype="0" conaffinity="0"/>
    <default class="wheel">
      <joint axis="0 1 0" armature="0.0002" damping="0.0005"/>
      <geom type="ellipsoid" size="0.045 0.02 0.045" mass="0.08" contype="1" rgba="0.1 0.1 0.1 1"/>
    </default>
    <default class="steering">
      <joint axis="0 0 1" armature="0.001"/>
    </default>
  </default>
  <worldbody>
    <body name="chassis" pos="0 0 0.045">
      <freejoint/>
      <geom type="box" size="0.17 0.06 0.018" mass="2.1" contype="1" rgba="0.8 0.25 0.1 1"/>
      <geom type="box" size="0.06 0.045 0.015" pos="-0.04 0 0.033" mass="0.18"/>
      <body name="front_left" pos="0.13 0.09 0" childclass="wheel">
        <joint name="steering" class="steering" range="-0.6 0.6"/>
        <joint name="front_left"/>
        <geom/>
      </body>
      <body name="front_right" pos="0.13 -0.09 0" childclass="wheel">
        <joint name="right_knuckle" class="steering"/>
        <joint name="front_right"/>
        <geom/>
      </body>
      <body name="rear_left" pos="-0.13 0.09 0" childclass="wheel">
        <joint name="rear_left"/>
        <geom/>
      </body>
      <body name="rear_right" pos="-0.13 -0.09 0" childclass="wheel">
        <joint name="rear_right"/>
        <geom/>
      </body>
    </body>
  </worldbody>
  <equality>
    <!-- The inner wheel turns further than the outer. -->
    <joint joint1="right_knuckle" joint2="steering" polycoef="0 1 -0.3 0 0"/>
  </equality>
  <tendon>
    <!-- Open differentials: each wheel gets a quarter of the torque. -->
    <fixed name="shaft">
      <joint joint="front_left" coef="0.25"/>
      <joint joint="front_right" coef="0.25"/>
      <joint joint="rear_left" coef="0.25"/>
      <joint joint="rear_right" coef="0.25"/>
    </fixed>
  </tendon>
  <actuator>
    <position joint="steering" kp="6" kv="0.2" ctrlrange="-0.42 0.42"/>
    <motor name="throttle" tendon="shaft" gear="1" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
